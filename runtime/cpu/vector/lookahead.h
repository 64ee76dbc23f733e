/* Fetching a block of a matrix from memory while tiles compute on others. */
#ifndef RUNTIME_CPU_VECTOR_LOOKAHEAD_H
#define RUNTIME_CPU_VECTOR_LOOKAHEAD_H

#include "runtime/cpu/vector/tiles.h"

/* The block's cache lines, as evenly spaced runs. A tile takes lines from one run only. */
typedef struct lookahead {
  lines run;
  int64_t runs, run_step;
  int64_t taken, share; /* of this run's lines so far; by each tile */
} lookahead;

/* For the block of `m` at (row, column), to be shared among so many tiles. The block may be empty. */
INLINE lookahead lookahead_of(matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns,
                              int64_t tiles) {
  if (rows <= 0 || columns <= 0) return (lookahead){0};
  const float *first = matrix_from(m, row, column).data;
  int64_t height = m.transposed ? columns : rows, width = m.transposed ? rows : columns;
  int64_t across = divide_up(width, LINE_FLOATS);
  lookahead l = {.run = {first, LINE_FLOATS, across}, .runs = height, .run_step = m.stride};
  if (width == m.stride)
    l = (lookahead){.run = {first, LINE_FLOATS, divide_up(width * height, LINE_FLOATS)}, .runs = 1};
  else if (height > tiles && height > across)
    l = (lookahead){.run = {first, m.stride, height}, .runs = across, .run_step = LINE_FLOATS};
  l.share = divide_up(l.run.count, larger(1, tiles / l.runs));
  return l;
}

INLINE lines take_lines(lookahead *l, int64_t most) {
  if (!l->runs) return (lines){0};
  lines next = {l->run.first + l->taken * l->run.step, l->run.step,
                smaller(smaller(most, l->share), l->run.count - l->taken)};
  l->taken += next.count;
  if (l->taken == l->run.count && --l->runs) {
    l->taken = 0;
    l->run.first += l->run_step;
  }
  return next;
}

#endif
