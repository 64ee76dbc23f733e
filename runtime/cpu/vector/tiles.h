/* Matrix products on operands that are already in cache, a tile of registers at a time. */
#ifndef RUNTIME_CPU_VECTOR_TILES_H
#define RUNTIME_CPU_VECTOR_TILES_H

#include "runtime/cpu/vector/lanes.h"

enum { TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8 };

INLINE void multiply_tile(const product *p, int64_t row, int64_t column, int rows, int vectors,
                          int64_t left) {
  vector sums[TILE_ROWS][TILE_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = splat(0);
  const float *a = matrix_from(p->a, row, 0).data, *b = p->b.data + column;
  int64_t down = p->a.transposed ? 1 : p->a.stride, along = p->a.transposed ? p->a.stride : 1;
  for (int64_t k = 0; k < p->inner; k++) {
    vector from_b[TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) from_b[j] = load_some(b + k * p->b.stride + j * LANES, left);
    UNROLLED for (int i = 0; i < rows; i++) {
      vector from_a = splat(a[i * down + k * along]);
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = multiply_add(from_a, from_b[j], sums[i][j]);
    }
  }
  UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++) {
    float *c = p->c + (row + i) * p->c_stride + column + j * LANES;
    store_some(c, p->accumulate ? load_some(c, left) + sums[i][j] : sums[i][j], left);
  }
}

INLINE void multiply_strip(const product *p, int64_t column, int vectors, int64_t left) {
  int64_t row = 0;
  for (; row + TILE_ROWS <= p->rows; row += TILE_ROWS)
    multiply_tile(p, row, column, TILE_ROWS, vectors, left);
  for (; row + 2 <= p->rows; row += 2) multiply_tile(p, row, column, 2, vectors, left);
  if (row < p->rows) multiply_tile(p, row, column, 1, vectors, left);
}

/* b may not be transposed. */
static void multiply_in_cache(product p) {
  int64_t i = 0;
  for (; i + TILE_VECTORS * LANES <= p.columns; i += TILE_VECTORS * LANES)
    multiply_strip(&p, i, TILE_VECTORS, LANES);
  for (; TILE_VECTORS > 2 && i + 2 * LANES <= p.columns; i += 2 * LANES) multiply_strip(&p, i, 2, LANES);
  for (; i < p.columns; i += LANES) multiply_strip(&p, i, 1, p.columns - i);
}

static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                      int64_t columns) {
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++) to[j * to_stride + i] = from[i * from_stride + j];
}

#endif
