/* Matrix products on operands that are already in cache, a tile of registers at a time. */
#ifndef RUNTIME_CPU_VECTOR_TILES_H
#define RUNTIME_CPU_VECTOR_TILES_H

#include "runtime/cpu/vector/lanes.h"

enum { TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8, TILE_COLUMNS = TILE_VECTORS * LANES, LINE_FLOATS = 16 };

/* Rows of a transposed a that are packed together: whole tiles, and whole vectors. */
enum { STRIP_ROWS = 48 };

/* Cache lines that will be wanted soon. A tile asks for one with each term, since a burst of requests would
 * stall it as long as the misses themselves. */
typedef struct lines {
  const float *first;
  int64_t step, count;
} lines;

/* Up to TILE_ROWS by TILE_COLUMNS of a product. Element (i, k) of a is a[i * a_down + k * a_along]. */
typedef struct tile {
  const float *a, *b, *bias;
  float *c;
  int64_t a_down, a_along, b_stride, c_stride, rows, inner, columns;
  bool accumulate;
  lines ahead;
} tile;

/* A tile's shape in registers; constant wherever it is used, but for `lanes`. */
typedef struct registers {
  int rows, vectors;
  bool partial; /* one vector wide, and only `lanes` of that */
  int64_t lanes;
} registers;

typedef vector tile_sums[TILE_ROWS][TILE_VECTORS];

/* Hides how a pointer was made. Otherwise the compiler keeps an address for each element of a tile, and runs
 * out of registers. */
#define FORGET(pointer) __asm__("" : "+r"(pointer))

INLINE vector load_lanes(const float *from, registers r) {
  return r.partial ? load_part(from, r.lanes) : load(from);
}

typedef struct strides {
  int64_t a_down, a_along, b;
} strides;

INLINE void add_term(tile_sums sums, registers r, const float *a, int64_t a_down, const float *b) {
  vector from_b[TILE_VECTORS];
  UNROLLED for (int j = 0; j < r.vectors; j++) from_b[j] = load_lanes(b + j * LANES, r);
  UNROLLED for (int i = 0; i < r.rows; i++) {
    vector from_a = splat(a[i * a_down]);
    UNROLLED for (int j = 0; j < r.vectors; j++) sums[i][j] = multiply_add(from_a, from_b[j], sums[i][j]);
  }
}

/* Adds rows that are `stride` apart. */
INLINE void add_rows(tile_sums sums, registers r, const float *from, int64_t stride) {
  UNROLLED for (int i = 0; i < r.rows; i++, from += stride) {
    FORGET(from);
    UNROLLED for (int j = 0; j < r.vectors; j++) sums[i][j] += load_lanes(from + j * LANES, r);
  }
}

INLINE void multiply_registers(const tile *t, int64_t row, int64_t column, registers r, strides s) {
  tile_sums sums;
  UNROLLED for (int i = 0; i < r.rows; i++) {
    UNROLLED for (int j = 0; j < r.vectors; j++) sums[i][j] = splat(0);
  }
  const float *a = t->a + row * s.a_down, *b = t->b + column, *ahead = t->ahead.first;
  int64_t fetching = row || column ? 0 : t->ahead.count, left = t->inner - fetching;
  for (int64_t step = t->ahead.step; fetching > 0; fetching--, a += s.a_along, b += s.b, ahead += step) {
    __builtin_prefetch(ahead, 0, 2);
    add_term(sums, r, a, s.a_down, b);
  }
  for (; left > 0; left--, a += s.a_along, b += s.b) add_term(sums, r, a, s.a_down, b);
  FORGET(t);
  int64_t c_stride = t->c_stride;
  float *c = t->c + row * c_stride + column;
  if (t->accumulate) add_rows(sums, r, c, c_stride);
  if (t->bias) add_rows(sums, r, t->bias + column, 0);
  UNROLLED for (int i = 0; i < r.rows; i++, c += c_stride) {
    FORGET(c);
    UNROLLED for (int j = 0; j < r.vectors; j++) {
      if (r.partial)
        store_part(c, sums[i][j], r.lanes);
      else
        store(c + j * LANES, sums[i][j]);
    }
  }
}

INLINE void multiply_rows(const tile *t, int64_t column, int vectors, bool partial, int64_t lanes) {
  strides s = {t->a_down, t->a_along, t->b_stride};
  if (t->rows == TILE_ROWS) {
    multiply_registers(t, 0, column, (registers){TILE_ROWS, vectors, partial, lanes}, s);
  } else if (t->rows == 4) {
    multiply_registers(t, 0, column, (registers){4, vectors, partial, lanes}, s);
  } else {
    for (int64_t row = 0; row < t->rows; row++)
      multiply_registers(t, row, column, (registers){1, vectors, partial, lanes}, s);
  }
}

/* Each of these is kept apart, so that its loop has the registers to itself. Nearly all of the work goes
 * through the first three, whose strides are known. */
#define APART static __attribute__((noinline))

APART void multiply_rows_by_panel(const tile *t) {
  multiply_registers(t, 0, 0, (registers){TILE_ROWS, TILE_VECTORS, false, LANES},
                     (strides){t->a_down, 1, TILE_COLUMNS});
}

APART void multiply_strip_by_panel(const tile *t) {
  multiply_registers(t, 0, 0, (registers){TILE_ROWS, TILE_VECTORS, false, LANES},
                     (strides){1, STRIP_ROWS, TILE_COLUMNS});
}

APART void multiply_rows_by_narrow_panel(const tile *t) {
  multiply_registers(t, 0, 0, (registers){TILE_ROWS, 2, false, LANES}, (strides){t->a_down, 1, 2 * LANES});
}

APART void multiply_wide(const tile *t) { multiply_rows(t, 0, TILE_VECTORS, false, LANES); }
APART void multiply_two_vectors(const tile *t) { multiply_rows(t, 0, 2, false, LANES); }
APART void multiply_one_vector(const tile *t, int64_t column) {
  multiply_rows(t, column, 1, true, smaller(LANES, t->columns - column));
}

INLINE void multiply_narrow(const tile *t) {
  int64_t column = TILE_VECTORS > 2 && t->columns >= 2 * LANES ? 2 * LANES : 0;
  if (column) multiply_two_vectors(t);
  for (; column < t->columns; column += LANES) multiply_one_vector(t, column);
}

INLINE void multiply_tile(const tile *t) {
  bool packed = t->rows == TILE_ROWS && t->b_stride == t->columns, wide = t->columns == TILE_COLUMNS;
  if (packed && wide && t->a_along == 1)
    multiply_rows_by_panel(t);
  else if (packed && wide && t->a_along == STRIP_ROWS && t->a_down == 1)
    multiply_strip_by_panel(t);
  else if (wide)
    multiply_wide(t);
  else if (packed && t->columns == 2 * LANES && t->a_along == 1)
    multiply_rows_by_narrow_panel(t);
  else
    multiply_narrow(t);
}

/* How many of the `left` rows the next tile takes: two rows would leave the multipliers idle, so eight end as
 * four and four. */
INLINE int64_t tile_height(int64_t left) {
  return left >= TILE_ROWS && left / 2 != 4 ? TILE_ROWS : smaller(left, 4);
}

#endif
