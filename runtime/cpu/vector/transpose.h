/* Transposing a block of floats. */
#ifndef RUNTIME_CPU_VECTOR_TRANSPOSE_H
#define RUNTIME_CPU_VECTOR_TRANSPOSE_H

#include "runtime/cpu/vector/lanes.h"

/* LANES rows of four columns. The loads do half of the work, which spares the one port that shuffles. */
INLINE void transpose_four_columns(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
  vector rows[4];
  UNROLLED for (int i = 0; i < 4; i++) rows[i] = load_quads(from + i * from_stride, 4 * from_stride);
  vector low[] = {interleave_low(rows[0], rows[1]), interleave_low(rows[2], rows[3])};
  vector high[] = {interleave_high(rows[0], rows[1]), interleave_high(rows[2], rows[3])};
  store(to, low_pairs(low[0], low[1]));
  store(to + to_stride, high_pairs(low[0], low[1]));
  store(to + 2 * to_stride, low_pairs(high[0], high[1]));
  store(to + 3 * to_stride, high_pairs(high[0], high[1]));
}

/* `rows` and `columns` are those of `from`. At each edge the last block overlaps the one before. */
static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                      int64_t columns) {
  if (rows < LANES || columns < 4) {
    for (int64_t i = 0; i < rows; i++)
      for (int64_t j = 0; j < columns; j++) to[j * to_stride + i] = from[i * from_stride + j];
    return;
  }
  for (int64_t next_row = 0; next_row < rows; next_row += LANES)
    for (int64_t next_column = 0; next_column < columns; next_column += 4) {
      int64_t i = smaller(next_row, rows - LANES), j = smaller(next_column, columns - 4);
      transpose_four_columns(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
    }
}

#endif
