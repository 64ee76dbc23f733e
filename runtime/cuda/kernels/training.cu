#include "runtime/cuda/kernels/threads.cuh"
#include "runtime/cuda/kernels/training.h"

KERNEL(tally_kernel, tally_settings) {
  if (threadIdx.x != 0) return;
  double *tally = doubles(b, 2);
  tally[0] = (b.accumulate ? tally[0] : 0) + load_number(b.data[0], s.total, 0);
  tally[1] = (b.accumulate ? tally[1] : 0) + load_number(b.data[1], s.count, 0);
}

KERNEL(gradient_scale_kernel, gradient_scale_settings) {
  if (threadIdx.x != 0) return;
  double count = doubles(b, 0)[1], scale = count == 0 ? 0 : 1 / count;
  if (s.clips) {
    double squares = 0;
    for (int64_t i = 0; i < s.squares; i++)
      squares += doubles(b, 1)[static_cast<const int64_t *>(b.table)[i]];
    double clip = s.clip_norm / (fabs(scale) * sqrt(squares) + 1e-6);
    scale *= clip > 1 ? 1 : clip;
  }
  floats(b, s.clips ? 2 : 1)[0] = (float)scale;
}

KERNEL(sgd_kernel, sgd_settings) {
  real_array w = floats(b, 0);
  float scale = floats(b, 2)[0], rate = (float)*doubles(b, 3);
  FOR_EACH_THREAD (i, s.count) {
    float change = floats(b, 1)[i] * scale;
    if (s.weight_decay != 0) change += s.weight_decay * w[i];
    if (s.has_velocity) floats(b, 4)[i] = change = s.momentum * floats(b, 4)[i] + change;
    w[i] += -rate * change;
  }
}

DEVICE_FUNCTION real_array f32_at(void *data, int64_t i) { return real_array{{data, false}} + i; }

KERNEL(adamw_kernel, adamw_settings) {
  double rate = *doubles(b, 3);
  float scale = floats(b, 2)[0], step = (float)(rate / s.mean_correction);
  for (const adamw_tensor *t = s.tensors; t < s.tensors + s.tensor_count; t++) {
    float kept = (float)(1 - rate * t->weight_decay);
    FOR_EACH_PACK(i, t->count) {
      int64_t left = t->count - i;
      pack w = load_pack(f32_at(t->w, i), left), gradients = load_pack(f32_at(t->gradient, i), left);
      pack means = load_pack(f32_at(t->mean, i), left), variances = load_pack(f32_at(t->variance, i), left);
      FOR_PACK(j) {
        float gradient = gradients.at[j] * scale;
        means.at[j] += (float)(1 - s.beta1) * (gradient - means.at[j]);
        variances.at[j] = (float)s.beta2 * variances.at[j] + (float)(1 - s.beta2) * gradient * gradient;
        w.at[j] = w.at[j] * kept -
                  step * (means.at[j] /
                          (sqrtf(variances.at[j]) / (float)s.root_variance_correction + (float)s.eps));
      }
      store_pack(f32_at(t->w, i), w, left);
      store_pack(f32_at(t->mean, i), means, left);
      store_pack(f32_at(t->variance, i), variances, left);
    }
  }
}
