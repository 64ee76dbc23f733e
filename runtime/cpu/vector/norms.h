/* layer_norm and rms_norm, and their gradients. */
#ifndef RUNTIME_CPU_VECTOR_NORMS_H
#define RUNTIME_CPU_VECTOR_NORMS_H

#include "runtime/cpu/vector/lanes.h"

/* A normalised element is (x - mean) * scale. */
typedef struct moments {
  float mean, scale;
} moments;

/* A row's moments are one long chain of dependent steps, so several rows go side by side. */
enum { NORM_GROUP = 4 };

/* In two passes, since the mean of squares loses the variance of a row that is far from zero. Where there are
 * too few rows, the last is repeated. */
static void find_moments(const norm_rows *n, reals x, int64_t rows, moments found[NORM_GROUP]) {
  int64_t width = n->width;
  reals starts[NORM_GROUP];
  vector totals[NORM_GROUP], means[NORM_GROUP];
  UNROLLED for (int row = 0; row < NORM_GROUP; row++) {
    starts[row] = reals_from(x, smaller(row, rows - 1) * width);
    totals[row] = splat(0);
  }
  for (int64_t i = 0; n->centered && i < width; i += LANES) {
    UNROLLED for (int row = 0; row < NORM_GROUP; row++) totals[row] += load_reals(starts[row], i, width - i);
  }
  UNROLLED for (int row = 0; row < NORM_GROUP; row++) {
    means[row] = splat(sum_of_lanes(totals[row]) / (float)width);
    totals[row] = splat(0);
  }
  for (int64_t i = 0, left = width; left > 0; i += LANES, left -= LANES) {
    UNROLLED for (int row = 0; row < NORM_GROUP; row++) {
      vector deviation = fill_beyond(load_reals(starts[row], i, left) - means[row], left, 0);
      totals[row] = multiply_add(deviation, deviation, totals[row]);
    }
  }
  UNROLLED for (int row = 0; row < NORM_GROUP; row++) {
    found[row] = (moments){means[row][0], 1 / sqrtf(sum_of_lanes(totals[row]) / (float)width + n->eps)};
  }
}

/* Call it for each row in turn. */
INLINE moments moments_of_row(const norm_rows *n, reals x, int64_t row, moments group[NORM_GROUP]) {
  if (row % NORM_GROUP == 0) find_moments(n, x, n->rows - row, group);
  return group[row % NORM_GROUP];
}

INLINE vector normalised(reals x, int64_t i, int64_t left, moments m) {
  return (load_reals(x, i, left) - m.mean) * m.scale;
}

static void norm(const norm_rows *n, reals y, reals x, reals weight, reals bias) {
  moments group[NORM_GROUP] = {{0}};
  for (int64_t row = 0; row < n->rows; row++, x = reals_from(x, n->width), y = reals_from(y, n->width)) {
    moments m = moments_of_row(n, x, row, group);
    for (int64_t i = 0, left = n->width; left > 0; i += LANES, left -= LANES) {
      vector shift = bias.data ? load_reals(bias, i, left) : splat(0);
      store_reals(y, i, multiply_add(normalised(x, i, left, m), load_reals(weight, i, left), shift), left);
    }
  }
}

static void norm_grad(const norm_rows *n, reals dx, reals dy, reals x, reals weight) {
  moments group[NORM_GROUP] = {{0}};
  int64_t width = n->width;
  for (int64_t row = 0; row < n->rows;
       row++, x = reals_from(x, width), dy = reals_from(dy, width), dx = reals_from(dx, width)) {
    moments m = moments_of_row(n, x, row, group);
    vector total = {0}, dot = {0};
    for (int64_t i = 0, left = width; left > 0; i += LANES, left -= LANES) {
      vector g = load_reals(dy, i, left) * load_reals(weight, i, left);
      total += g;
      dot = multiply_add(g, normalised(x, i, left, m), dot);
    }
    float mean = n->centered ? sum_of_lanes(total) / (float)width : 0,
          along = sum_of_lanes(dot) / (float)width;
    for (int64_t i = 0, left = width; left > 0; i += LANES, left -= LANES) {
      vector g = load_reals(dy, i, left) * load_reals(weight, i, left) - mean;
      store_reals(dx, i, multiply_add(normalised(x, i, left, m), splat(-along), g) * m.scale, left);
    }
  }
}

static void norm_grad_weight(const norm_rows *n, float *dw, reals dy, reals x) {
  moments group[NORM_GROUP] = {{0}};
  memset(dw, 0, n->width * sizeof *dw);
  for (int64_t row = 0; row < n->rows; row++, x = reals_from(x, n->width), dy = reals_from(dy, n->width)) {
    moments m = moments_of_row(n, x, row, group);
    for (int64_t i = 0, left = n->width; left > 0; i += LANES, left -= LANES)
      store_some(dw + i,
                 multiply_add(load_reals(dy, i, left), normalised(x, i, left, m), load_some(dw + i, left)),
                 left);
  }
}

#endif
