/* Softmax and its gradient, along a row or down columns. */
#ifndef RUNTIME_CPU_VECTOR_SOFTMAX_H
#define RUNTIME_CPU_VECTOR_SOFTMAX_H

#include "runtime/cpu/vector/functions.h"
#include "runtime/cpu/vector/sums.h"

static float largest_of(reals x, int64_t count) {
  vector peak = splat(-INFINITY), other = peak;
  int64_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    peak = maximum(load_reals(x, i, LANES), peak);
    other = maximum(load_reals(x, i + LANES, LANES), other);
  }
  for (; i < count; i += LANES)
    peak = maximum(fill_beyond(load_reals(x, i, count - i), count - i, -INFINITY), peak);
  return largest_lane(maximum(peak, other));
}

/* It is kept in y between the passes, unless that would round it twice. */
INLINE vector power_again(reals y, reals x, int64_t i, int64_t left, vector peak) {
  return y.is_half ? exp_of_negative(load_reals(x, i, left) - peak) : load_reals(y, i, left);
}

static softmax_terms softmax_row(reals y, reals x, int64_t count, float factor) {
  float peak = largest_of(x, count);
  double total = 0;
  for (int64_t start = 0; start < count; start += STRETCH * LANES) {
    vector part = {0};
    for (int64_t i = start; i < smaller(count, start + STRETCH * LANES); i += LANES) {
      vector e = exp_of_negative(fill_beyond(load_reals(x, i, count - i) - peak, count - i, -INFINITY));
      if (y.data && !y.is_half) store_reals(y, i, e, count - i);
      part += e;
    }
    total += sum_of_lanes(part);
  }
  factor /= (float)total;
  for (int64_t i = 0, left = count; y.data && left > 0; i += LANES, left -= LANES)
    store_reals(y, i, power_again(y, x, i, left, splat(peak)) * factor, left);
  return (softmax_terms){peak, (float)total};
}

static void softmax_grad_row(reals dx, reals dy, reals y, int64_t count) {
  vector dot = {0};
  for (int64_t i = 0; i < count; i += LANES)
    dot = multiply_add(load_reals(dy, i, count - i), load_reals(y, i, count - i), dot);
  float mean = sum_of_lanes(dot);
  for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES)
    store_reals(dx, i, (load_reals(dy, i, left) - mean) * load_reals(y, i, left), left);
}

INLINE void softmax_strip(reals y, reals x, int64_t end, int64_t stride, int64_t left) {
  vector peak = splat(-INFINITY), total = {0};
  for (int64_t i = 0; i < end; i += stride) peak = maximum(load_reals(x, i, left), peak);
  for (int64_t i = 0; i < end; i += stride) {
    vector e = exp_of_negative(load_reals(x, i, left) - peak);
    store_reals(y, i, e, left);
    total += e;
  }
  vector factor = 1 / total;
  for (int64_t i = 0; i < end; i += stride)
    store_reals(y, i, power_again(y, x, i, left, peak) * factor, left);
}

static void softmax_columns(reals y, reals x, int64_t rows, int64_t columns, int64_t stride) {
  int64_t i = 0;
  for (; i + LANES <= columns; i += LANES)
    softmax_strip(reals_from(y, i), reals_from(x, i), rows * stride, stride, LANES);
  if (i < columns) softmax_strip(reals_from(y, i), reals_from(x, i), rows * stride, stride, columns - i);
}

INLINE void softmax_grad_strip(reals dx, reals dy, reals y, int64_t end, int64_t stride, int64_t left) {
  vector mean = {0};
  for (int64_t i = 0; i < end; i += stride)
    mean = multiply_add(load_reals(dy, i, left), load_reals(y, i, left), mean);
  for (int64_t i = 0; i < end; i += stride)
    store_reals(dx, i, (load_reals(dy, i, left) - mean) * load_reals(y, i, left), left);
}

static void softmax_grad_columns(reals dx, reals dy, reals y, int64_t rows, int64_t columns, int64_t stride) {
  int64_t i = 0;
  for (; i + LANES <= columns; i += LANES)
    softmax_grad_strip(reals_from(dx, i), reals_from(dy, i), reals_from(y, i), rows * stride, stride, LANES);
  if (i < columns)
    softmax_grad_strip(reals_from(dx, i), reals_from(dy, i), reals_from(y, i), rows * stride, stride,
                       columns - i);
}

#endif
