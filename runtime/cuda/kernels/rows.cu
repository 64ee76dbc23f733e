#include "runtime/cuda/kernels/rows.h"
#include "runtime/cuda/kernels/threads.cuh"

/* The threads that share a row: a block, or one thread alone. */
struct team {
  bool alone;
  int64_t width, stride;

  __device__ int64_t first() const { return alone ? 0 : threadIdx.x; }
  __device__ int64_t step() const { return alone ? stride : blockDim.x; }
  __device__ int64_t end() const { return width * stride; }
  template <class Combine>
  __device__ float reduce(float value, Combine combine) const {
    return alone ? value : reduce_block(value, combine);
  }
};

#define FOR_EACH_IN_ROW(i, t) for (int64_t i = (t).first(); i < (t).end(); i += (t).step())

/* Softmax is exp(x - peak) / total. */
struct exponentials {
  float peak, total;
};

DEVICE_FUNCTION exponentials exponentials_of(team t, const float *x) {
  float peak = -INFINITY;
  double total = 0;
  FOR_EACH_IN_ROW (i, t) peak = fmaxf(peak, x[i]);
  peak = t.reduce(peak, larger());
  FOR_EACH_IN_ROW (i, t) total += expf(x[i] - peak);
  return {peak, t.reduce((float)total, plus())};
}

template <class Body>
DEVICE_FUNCTION void for_each_softmax_row(const softmax_settings &s, Body body) {
  if (s.stride == 1) {
    FOR_EACH_BLOCK (row, s.rows) body(team{false, s.width, 1}, row * s.width);
  } else {
    FOR_EACH_THREAD (row, s.rows)
      body(team{true, s.width, s.stride}, row / s.stride * s.stride * s.width + row % s.stride);
  }
}

KERNEL(softmax_kernel, softmax_settings) {
  for_each_softmax_row(s, [&](team t, int64_t start) {
    const float *x = floats(b, 0) + start;
    exponentials e = exponentials_of(t, x);
    FOR_EACH_IN_ROW (i, t) floats(b, 1)[start + i] = expf(x[i] - e.peak) / e.total;
  });
}

KERNEL(softmax_grad_kernel, softmax_settings) {
  for_each_softmax_row(s, [&](team t, int64_t start) {
    const float *dy = floats(b, 0) + start, *y = floats(b, 1) + start;
    float expected = 0;
    FOR_EACH_IN_ROW (i, t) expected += dy[i] * y[i];
    expected = t.reduce(expected, plus());
    FOR_EACH_IN_ROW (i, t) floats(b, 2)[start + i] = y[i] * (dy[i] - expected);
  });
}

/* In two passes, since the mean of squares less the square of the mean cancels. */
DEVICE_FUNCTION row_moments moments_of(const norm_settings &s, const float *x) {
  float mean = 0, squares = 0;
  if (s.centered) {
    double total = 0;
    FOR_EACH_IN_BLOCK (i, s.width) total += x[i];
    mean = (float)(reduce_block(total, plus()) / s.width);
  }
  FOR_EACH_IN_BLOCK (i, s.width) squares += (x[i] - mean) * (x[i] - mean);
  return {mean, 1 / sqrtf(reduce_block(squares, plus()) / s.width + s.eps)};
}

KERNEL(norm_kernel, norm_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    const float *x = floats(b, 0) + row * s.width;
    float *y = floats(b, s.centered ? 3 : 2) + row * s.width;
    row_moments m = moments_of(s, x);
    FOR_EACH_IN_BLOCK (i, s.width) {
      float weighted = (x[i] - m.mean) * m.scale * floats(b, 1)[i];
      y[i] = s.centered ? weighted + floats(b, 2)[i] : weighted;
    }
  }
}

KERNEL(norm_grad_kernel, norm_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    const float *dy = floats(b, 0) + row * s.width, *x = floats(b, 1) + row * s.width, *w = floats(b, 2);
    row_moments m = moments_of(s, x);
    float shift = 0, stretch = 0;
    FOR_EACH_IN_BLOCK (i, s.width) {
      shift += dy[i] * w[i];
      stretch += dy[i] * w[i] * ((x[i] - m.mean) * m.scale);
    }
    shift = s.centered ? reduce_block(shift, plus()) / s.width : 0;
    stretch = reduce_block(stretch, plus()) / s.width;
    float *dx = floats(b, 3) + row * s.width;
    FOR_EACH_IN_BLOCK (i, s.width)
      dx[i] = m.scale * (dy[i] * w[i] - shift - (x[i] - m.mean) * m.scale * stretch);
  }
}

KERNEL(moments_kernel, norm_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    row_moments m = moments_of(s, floats(b, 1) + row * s.width);
    if (threadIdx.x == 0) static_cast<row_moments *>(b.workspace)[row] = m;
  }
}

DEVICE_FUNCTION bool label_counts(const kernel_buffers &b, const loss_settings &s, int64_t label) {
  return label != s.ignore_index && check_index(b, s.check, label, s.classes);
}

KERNEL(row_losses_kernel, loss_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    const float *logits = floats(b, 0) + row * s.classes;
    int64_t label = load_integer(b.data[1], s.labels, row);
    float loss = 0;
    if (label_counts(b, s, label)) {
      exponentials e = exponentials_of(team{false, s.classes, 1}, logits);
      loss = logf(e.total) - (logits[label] - e.peak);
    }
    if (threadIdx.x == 0) static_cast<float *>(b.workspace)[row] = loss;
  }
}

KERNEL(total_loss_kernel, loss_settings) {
  double total = 0;
  int64_t count = 0;
  FOR_EACH_IN_BLOCK (row, s.rows) {
    total += static_cast<const float *>(b.workspace)[row];
    count += load_integer(b.data[1], s.labels, row) != s.ignore_index;
  }
  total = reduce_block(total, plus());
  count = reduce_block(count, plus());
  if (threadIdx.x != 0) return;
  *floats(b, 2) = (float)total;
  if (s.count == ELEMENT_F32)
    *floats(b, 3) = (float)count;
  else
    store_integer(b.data[3], s.count, 0, count);
}

KERNEL(loss_grad_kernel, loss_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    const float *logits = floats(b, 1) + row * s.classes;
    float *dlogits = floats(b, 3) + row * s.classes, dtotal = *floats(b, 0);
    int64_t label = load_integer(b.data[2], s.labels, row);
    if (label_counts(b, s, label)) {
      exponentials e = exponentials_of(team{false, s.classes, 1}, logits);
      FOR_EACH_IN_BLOCK (i, s.classes)
        dlogits[i] = dtotal * (expf(logits[i] - e.peak) / e.total - (i == label));
    } else {
      FOR_EACH_IN_BLOCK (i, s.classes) dlogits[i] = 0;
    }
  }
}
