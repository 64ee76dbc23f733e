/* Softmax and its gradient, along a row or down columns. */
#ifndef RUNTIME_CPU_VECTOR_SOFTMAX_H
#define RUNTIME_CPU_VECTOR_SOFTMAX_H

#include "runtime/cpu/vector/functions.h"
#include "runtime/cpu/vector/sums.h"

static float largest_of(const float *x, int64_t count) {
  vector peak = splat(-INFINITY), other = peak;
  int64_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    peak = maximum(load(x + i), peak);
    other = maximum(load(x + i + LANES), other);
  }
  for (; i < count; i += LANES)
    peak = maximum(fill_beyond(load_some(x + i, count - i), count - i, -INFINITY), peak);
  return largest_lane(maximum(peak, other));
}

static softmax_terms softmax_row(float *y, const float *x, int64_t count, float factor) {
  float peak = largest_of(x, count);
  double total = 0;
  for (int64_t start = 0; start < count; start += STRETCH * LANES) {
    vector part = {0};
    for (int64_t i = start; i < smaller(count, start + STRETCH * LANES); i += LANES) {
      vector e = exp_of_negative(fill_beyond(load_some(x + i, count - i) - peak, count - i, -INFINITY));
      if (y) store_some(y + i, e, count - i);
      part += e;
    }
    total += sum_of_lanes(part);
  }
  factor /= (float)total;
  for (int64_t i = 0; y && i < count; i += LANES)
    store_some(y + i, load_some(y + i, count - i) * factor, count - i);
  return (softmax_terms){peak, (float)total};
}

static void softmax_grad_row(float *dx, const float *dy, const float *y, int64_t count) {
  vector dot = {0};
  for (int64_t i = 0; i < count; i += LANES)
    dot = multiply_add(load_some(dy + i, count - i), load_some(y + i, count - i), dot);
  float mean = sum_of_lanes(dot);
  for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES)
    store_some(dx + i, (load_some(dy + i, left) - mean) * load_some(y + i, left), left);
}

INLINE void softmax_strip(float *y, const float *x, int64_t end, int64_t stride, int64_t left) {
  vector peak = splat(-INFINITY), total = {0};
  for (int64_t i = 0; i < end; i += stride) peak = maximum(load_some(x + i, left), peak);
  for (int64_t i = 0; i < end; i += stride) {
    vector e = exp_of_negative(load_some(x + i, left) - peak);
    store_some(y + i, e, left);
    total += e;
  }
  vector factor = 1 / total;
  for (int64_t i = 0; i < end; i += stride) store_some(y + i, load_some(y + i, left) * factor, left);
}

static void softmax_columns(float *y, const float *x, int64_t rows, int64_t columns, int64_t stride) {
  int64_t i = 0;
  for (; i + LANES <= columns; i += LANES) softmax_strip(y + i, x + i, rows * stride, stride, LANES);
  if (i < columns) softmax_strip(y + i, x + i, rows * stride, stride, columns - i);
}

INLINE void softmax_grad_strip(float *dx, const float *dy, const float *y, int64_t end, int64_t stride,
                               int64_t left) {
  vector mean = {0};
  for (int64_t i = 0; i < end; i += stride)
    mean = multiply_add(load_some(dy + i, left), load_some(y + i, left), mean);
  for (int64_t i = 0; i < end; i += stride)
    store_some(dx + i, (load_some(dy + i, left) - mean) * load_some(y + i, left), left);
}

static void softmax_grad_columns(float *dx, const float *dy, const float *y, int64_t rows, int64_t columns,
                                 int64_t stride) {
  int64_t i = 0;
  for (; i + LANES <= columns; i += LANES)
    softmax_grad_strip(dx + i, dy + i, y + i, rows * stride, stride, LANES);
  if (i < columns) softmax_grad_strip(dx + i, dy + i, y + i, rows * stride, stride, columns - i);
}

#endif
