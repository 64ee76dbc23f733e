#include "runtime/cuda/kernels/threads.cuh"
#include "runtime/cuda/kernels/training.h"

KERNEL(tally_kernel, tally_settings) {
  if (threadIdx.x != 0) return;
  double *tally = doubles(b, 2);
  tally[0] = (b.accumulate ? tally[0] : 0) + load_real(b.data[0], s.total, 0);
  tally[1] = (b.accumulate ? tally[1] : 0) + load_real(b.data[1], s.count, 0);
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
  *floats(b, s.clips ? 2 : 1) = (float)scale;
}

KERNEL(sgd_kernel, sgd_settings) {
  float *w = floats(b, 0), scale = *floats(b, 2), rate = (float)*doubles(b, 3);
  FOR_EACH_THREAD (i, s.count) {
    float change = floats(b, 1)[i] * scale;
    if (s.weight_decay != 0) change += s.weight_decay * w[i];
    if (s.has_velocity) change = floats(b, 4)[i] = s.momentum * floats(b, 4)[i] + change;
    w[i] -= rate * change;
  }
}

KERNEL(adamw_kernel, adamw_settings) {
  float *w = floats(b, 0), *means = floats(b, 4), *variances = floats(b, 5), scale = *floats(b, 2);
  double rate = *doubles(b, 3);
  float kept = (float)(1 - rate * s.weight_decay), step = (float)(rate / s.mean_correction);
  FOR_EACH_THREAD (i, s.count) {
    float gradient = floats(b, 1)[i] * scale;
    float mean = means[i] + (float)(1 - s.beta1) * (gradient - means[i]);
    float variance = (float)s.beta2 * variances[i] + (float)(1 - s.beta2) * gradient * gradient;
    w[i] = w[i] * kept - step * (mean / (sqrtf(variance) / (float)s.root_variance_correction + (float)s.eps));
    means[i] = mean;
    variances[i] = variance;
  }
}
