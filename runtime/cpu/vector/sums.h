/* Sums. Short stretches are added in f32 and their totals in f64, so error does not grow with length. */
#ifndef RUNTIME_CPU_VECTOR_SUMS_H
#define RUNTIME_CPU_VECTOR_SUMS_H

#include "runtime/cpu/vector/lanes.h"

enum { STRETCH = 64 }; /* additions to one lane */

static double sum(reals x, int64_t count) {
  double total = 0;
  for (int64_t start = 0; start < count; start += STRETCH * LANES) {
    vector part = {0};
    for (int64_t i = start; i < smaller(count, start + STRETCH * LANES); i += LANES)
      part += load_reals(x, i, count - i);
    total += sum_of_lanes(part);
  }
  return total;
}

/* Wholly in f64: gradients are squared before they are scaled, and their squares may not fit f32. */
static double square_sum(const float *x, int64_t count) {
  typedef double wide_vector __attribute__((vector_size(4 * LANES)));
  typedef float half_vector __attribute__((vector_size(2 * LANES)));
  wide_vector parts[2] = {{0}, {0}};
  for (int64_t i = 0; i < count; i += LANES) {
    union {
      vector whole;
      half_vector halves[2];
    } next = {load_some(x + i, count - i)};
    UNROLLED for (int half = 0; half < 2; half++) {
      wide_vector wide = __builtin_convertvector(next.halves[half], wide_vector);
      parts[half] += wide * wide;
    }
  }
  double total = 0;
  for (int i = 0; i < LANES / 2; i++) total += parts[0][i] + parts[1][i];
  return total;
}

/* Four vectors side by side, to have four additions under way at once. */
INLINE void sum_strip(double *totals, reals x, int64_t rows, int64_t columns, int64_t stride) {
  vector parts[4] = {{0}, {0}, {0}, {0}};
  for (int64_t row = 0; row < rows; row++) {
    UNROLLED for (int i = 0; i < 4; i++) {
      if (i * LANES < columns) parts[i] += load_reals(x, row * stride + i * LANES, columns - i * LANES);
    }
  }
  float sums[4 * LANES];
  UNROLLED for (int i = 0; i < 4; i++) store(sums + i * LANES, parts[i]);
  for (int i = 0; i < columns; i++) totals[i] += sums[i];
}

static void sum_columns(double *totals, reals x, int64_t rows, int64_t columns, int64_t stride) {
  for (int64_t row = 0; row < rows; row += STRETCH) {
    int64_t height = smaller(STRETCH, rows - row), i = 0;
    for (; i + 4 * LANES <= columns; i += 4 * LANES)
      sum_strip(totals + i, reals_from(x, row * stride + i), height, 4 * LANES, stride);
    if (i < columns) sum_strip(totals + i, reals_from(x, row * stride + i), height, columns - i, stride);
  }
}

#endif
