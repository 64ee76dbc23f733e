#include <float.h>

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

DEVICE_FUNCTION exponentials exponentials_of(team t, real_array x) {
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
    real_array x = floats(b, 0) + start;
    exponentials e = exponentials_of(t, x);
    FOR_EACH_IN_ROW (i, t) floats(b, 1)[start + i] = expf(x[i] - e.peak) / e.total;
  });
}

KERNEL(softmax_grad_kernel, softmax_settings) {
  for_each_softmax_row(s, [&](team t, int64_t start) {
    real_array dy = floats(b, 0) + start, y = floats(b, 1) + start;
    float expected = 0;
    FOR_EACH_IN_ROW (i, t) expected += dy[i] * y[i];
    expected = t.reduce(expected, plus());
    FOR_EACH_IN_ROW (i, t) floats(b, 2)[start + i] = y[i] * (dy[i] - expected);
  });
}

/* Shares a row among a block, in packs. The row begins at element `start` of its buffer, and a short first
 * pack aligns the others. */
template <class Body>
DEVICE_FUNCTION void for_each_row_pack(int64_t start, int64_t width, Body body) {
  for (int64_t i = (int64_t)threadIdx.x * PACK - start % PACK; i < width; i += (int64_t)blockDim.x * PACK) {
    int64_t first = i < 0 ? 0 : i;
    body(first, smaller(i + PACK, width) - first);
  }
}

/* In two passes, since the mean of squares less the square of the mean cancels. */
DEVICE_FUNCTION row_moments moments_of(const norm_settings &s, real_array x) {
  float mean = 0, squares = 0;
  if (s.centered) {
    double total = 0;
    for_each_row_pack(0, s.width, [&](int64_t i, int64_t left) {
      pack p = load_pack(x + i, left);
      total += ((p.at[0] + p.at[1]) + (p.at[2] + p.at[3])) + ((p.at[4] + p.at[5]) + (p.at[6] + p.at[7]));
    });
    mean = (float)(reduce_block(total, plus()) / s.width);
  }
  for_each_row_pack(0, s.width, [&](int64_t i, int64_t left) {
    pack p = load_pack(x + i, left, mean);
    FOR_PACK(j) squares += (p.at[j] - mean) * (p.at[j] - mean);
  });
  return {mean, 1 / sqrtf(reduce_block(squares, plus()) / s.width + s.eps)};
}

KERNEL(norm_kernel, norm_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    real_array x = floats(b, 0) + row * s.width, y = floats(b, s.centered ? 3 : 2) + row * s.width;
    row_moments m = moments_of(s, x);
    for_each_row_pack(0, s.width, [&](int64_t i, int64_t left) {
      pack p = load_pack(x + i, left), w = load_pack(floats(b, 1) + i, left),
           bias = load_pack(floats(b, 2) + i, s.centered ? left : 0);
      FOR_PACK(j) p.at[j] = (p.at[j] - m.mean) * m.scale * w.at[j] + bias.at[j];
      store_pack(y + i, p, left);
    });
  }
}

KERNEL(norm_grad_kernel, norm_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    real_array dy = floats(b, 0) + row * s.width, x = floats(b, 1) + row * s.width, w = floats(b, 2);
    row_moments m = moments_of(s, x);
    float shift = 0, stretch = 0;
    for_each_row_pack(0, s.width, [&](int64_t i, int64_t left) {
      pack d = load_pack(dy + i, left), p = load_pack(x + i, left, m.mean), weights = load_pack(w + i, left);
      FOR_PACK(j) {
        shift += d.at[j] * weights.at[j];
        stretch += d.at[j] * weights.at[j] * ((p.at[j] - m.mean) * m.scale);
      }
    });
    shift = s.centered ? reduce_block(shift, plus()) / s.width : 0;
    stretch = reduce_block(stretch, plus()) / s.width;
    for_each_row_pack(0, s.width, [&](int64_t i, int64_t left) {
      pack d = load_pack(dy + i, left), p = load_pack(x + i, left), weights = load_pack(w + i, left);
      FOR_PACK(j)
      d.at[j] = m.scale * (d.at[j] * weights.at[j] - shift - (p.at[j] - m.mean) * m.scale * stretch);
      store_pack(floats(b, 3) + (row * s.width + i), d, left);
    });
  }
}

KERNEL(moments_kernel, norm_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    row_moments m = moments_of(s, floats(b, 1) + row * s.width);
    if (threadIdx.x == 0) static_cast<row_moments *>(b.workspace)[row] = m;
  }
}

/* What a loss knows of one row, whose logits are the buffer before the labels'. */
struct loss_row {
  real_array logits;
  int64_t classes, label; /* of those that it has; no classes where it does not count */
  exponentials e;
};

/* One pass: each thread keeps a running peak. */
DEVICE_FUNCTION loss_row loss_row_at(const kernel_buffers &b, const loss_settings &s, int labels,
                                     int64_t row) {
  int64_t label = load_integer(b.data[labels], s.labels, row);
  int64_t first = s.by_terms ? smaller(*static_cast<const int64_t *>(b.data[labels + 1]), s.size) : 0;
  if (first < 0) first = 0;
  bool counts = label != s.ignore_index && check_index(b, s.check, label, s.size);
  loss_row r = {floats(b, labels - 1) + row * s.classes,
                counts ? smaller(s.classes, s.size - first) : 0,
                counts ? label - first : -1,
                {-FLT_MAX, 0}};
  for_each_row_pack(row * s.classes, r.classes, [&](int64_t i, int64_t left) {
    pack p = load_pack(r.logits + i, left, -INFINITY);
    float peak = r.e.peak, total = 0;
    FOR_PACK(j) peak = fmaxf(peak, p.at[j]);
    FOR_PACK(j) total += expf(p.at[j] - peak);
    r.e = {peak, r.e.total * expf(r.e.peak - peak) + total};
  });
  float peak = reduce_block(r.e.peak, larger());
  r.e = {peak, reduce_block(r.e.total * expf(r.e.peak - peak), plus())};
  return r;
}

KERNEL(row_losses_kernel, loss_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    loss_row r = loss_row_at(b, s, 1, row);
    if (threadIdx.x != 0) continue;
    bool is_own = r.label >= 0 && r.label < r.classes;
    float own = is_own ? (float)r.logits[r.label] : 0.0F;
    if (s.by_terms) {
      floats(b, 3)[2 * row] =
          load_integer(b.data[1], s.labels, row) == s.ignore_index ? 0 : logf(r.e.total) + r.e.peak;
      floats(b, 3)[2 * row + 1] = own;
    } else {
      static_cast<float *>(b.workspace)[row] = is_own ? logf(r.e.total) - (own - r.e.peak) : 0;
    }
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
  floats(b, 2)[0] = (float)total;
  store_integer(b.data[3], s.count, 0, count);
}

KERNEL(loss_grad_kernel, loss_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    loss_row r = loss_row_at(b, s, 2, row);
    float for_all = floats(b, 0)[s.by_terms ? 2 * row : 0],
          for_label = s.by_terms ? (float)floats(b, 0)[2 * row + 1] : -for_all;
    float share = r.e.total == 0 ? 0 : for_all / r.e.total;
    for_each_row_pack(row * s.classes, s.classes, [&](int64_t i, int64_t left) {
      pack p = load_pack(r.logits + i, smaller(left, r.classes - i), -INFINITY);
      FOR_PACK(j) p.at[j] = expf(p.at[j] - r.e.peak) * share + (i + j == r.label ? for_label : 0);
      store_pack(floats(b, 3 + s.by_terms) + (row * s.classes + i), p, left);
    });
  }
}
