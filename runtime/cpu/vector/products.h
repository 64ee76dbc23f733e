/* Matrix products of any size. In training, one of the three matrices is a weight or its gradient, which
 * comes from memory, and the other two are activations, which are mostly in cache. So there is one loop order
 * for each place that the weight can have. Each passes over the weight once, fetching it a little ahead, and
 * keeps no copy of it. */
#ifndef RUNTIME_CPU_VECTOR_PRODUCTS_H
#define RUNTIME_CPU_VECTOR_PRODUCTS_H

#include "runtime/cpu/vector/lookahead.h"
#include "runtime/cpu/vector/maps.h"
#include "runtime/cpu/vector/transpose.h"

enum {
  BLOCK_ROWS = 512,       /* of a, that stream_b keeps in cache */
  BAND_COLUMNS = 64,      /* of b, that stream_b packs at a time */
  TURNED_ROWS = 192,      /* of c's transpose, that stream_a gathers at a time */
  PANEL_FLOATS = 1 << 16, /* the first part of the scratch, which holds b */
};

_Static_assert(PANEL_FLOATS >= FEW_ROWS * STREAM_A_DEPTH && PANEL_FLOATS >= BAND_COLUMNS * STREAM_B_DEPTH,
               "");
_Static_assert(PRODUCT_SCRATCH_FLOATS >= PANEL_FLOATS + TURNED_ROWS * FEW_ROWS, "turned rows fit");
_Static_assert(PRODUCT_SCRATCH_FLOATS >= PANEL_FLOATS + STRIP_ROWS * STREAM_C_DEPTH, "a strip fits");

/* Copies each `width` columns to a panel of their own, one after another. The last may be narrower, and its
 * rows are then a whole number of vectors apart. */
INLINE void pack(float *panels, matrix from, int64_t inner, int64_t columns, int width) {
  if (from.transposed) {
    for (int64_t column = 0; column < columns; column += width) {
      int64_t count = smaller(width, columns - column);
      transpose(panels + column * inner, round_up(count, LANES), from.data + column * from.stride,
                from.stride, count, inner);
    }
    return;
  }
  int64_t whole = columns / width * width, rest = columns - whole;
  for (int64_t k = 0; k < inner; k++) {
    const float *row = from.data + k * from.stride;
    for (int64_t column = 0; column < whole; column += width) {
      UNROLLED for (int j = 0; j < width; j += LANES)
          store(panels + column * inner + k * width + j, load(row + column + j));
    }
    for (int64_t j = 0; j < rest; j += LANES)
      store(panels + whole * inner + k * round_up(rest, LANES) + j, load_some(row + whole + j, rest - j));
  }
}

static void pack_b(float *panels, const product *p) {
  pack(panels, p->b, p->inner, p->columns, TILE_COLUMNS);
}

/* The part of a product that is `depth` terms of each sum, from `first` on. */
static product product_terms(const product *whole, int64_t first, int64_t depth) {
  product p = *whole;
  p.a = matrix_from(p.a, 0, first);
  p.b = matrix_from(p.b, first, 0);
  p.inner = smaller(depth, whole->inner - first);
  p.accumulate |= first > 0;
  if (first + p.inner < whole->inner) p.bias = NULL;
  return p;
}

INLINE tile tile_of(const product *p, int64_t a_down, int64_t a_along) {
  return (tile){.a_down = a_down,
                .a_along = a_along,
                .c_stride = p->c_stride,
                .inner = p->inner,
                .accumulate = p->accumulate};
}

/* Runs a tile, whose `a` and `rows` are set, against each panel. */
INLINE void multiply_panels(tile *t, const product *p, const float *panels, int64_t row, lookahead *next) {
  for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS) {
    t->columns = smaller(TILE_COLUMNS, p->columns - column);
    t->b = panels + column * p->inner;
    t->b_stride = (t->columns + LANES - 1) & -LANES;
    t->c = p->c + row * p->c_stride + column;
    t->bias = p->bias ? p->bias + column : NULL;
    t->ahead = take_lines(next, p->inner);
    multiply_tile(t);
  }
}

/* `p` is one band wide. Going down c is a stride that the processor does not foresee. */
static void multiply_down(const product *p, float *panels, lookahead *next) {
  pack_b(panels, p);
  tile t = tile_of(p, p->a.stride, 1);
  for (int64_t row = 0; row < p->rows; row += t.rows) {
    t.rows = tile_height(p->rows - row);
    t.a = p->a.data + row * p->a.stride;
    for (int64_t i = row; p->columns == BAND_COLUMNS && i < row + t.rows; i++) {
      UNROLLED for (int j = 0; j < BAND_COLUMNS; j += LINE_FLOATS)
          __builtin_prefetch(p->c + i * p->c_stride + j);
    }
    multiply_panels(&t, p, panels, row, next);
  }
}

/* Each band of b meets all of a, while the next is fetched. With few rows, memory is what limits it: then
 * the bands are shallow, and b's next rows are fetched whole, in the order that they lie. */
static void stream_b(const product *whole, int64_t depth, float *panels) {
  int64_t tiles = divide_up(whole->rows, TILE_ROWS) * (BAND_COLUMNS / TILE_COLUMNS);
  for (int64_t k = 0; k < whole->inner; k += depth) {
    product terms = product_terms(whole, k, depth);
    int64_t later = smaller(depth, whole->inner - k - depth);
    bool shallow = depth <= SHALLOW_DEPTH && later > 0;
    lookahead next =
        lookahead_of(terms.b, depth, later, 0, terms.columns, tiles * divide_up(terms.columns, BAND_COLUMNS));
    for (int64_t column = 0; column < terms.columns; column += BAND_COLUMNS) {
      int64_t beyond = terms.columns - column - BAND_COLUMNS;
      if (!shallow && beyond > 0)
        next = lookahead_of(terms.b, 0, terms.inner, column + BAND_COLUMNS, smaller(BAND_COLUMNS, beyond),
                            tiles);
      else if (!shallow)
        next = lookahead_of(terms.b, depth, later, 0, smaller(BAND_COLUMNS, terms.columns), tiles);
      product p = product_block(&terms, 0, terms.rows, column, BAND_COLUMNS);
      multiply_down(&p, panels, &next);
    }
  }
}

/* All of b is packed, and c is swept in the order that it lies. Reading a, which is transposed, in place
 * would step through memory by a power of two and so use only a few sets of the cache. */
static void sweep_c(const product *p, float *scratch) {
  float *strip = scratch + PANEL_FLOATS;
  pack_b(scratch, p);
  for (int64_t top = 0; top < p->rows; top += STRIP_ROWS) {
    int64_t end = smaller(p->rows, top + STRIP_ROWS);
    pack(strip, (matrix){p->a.data + top, p->a.stride, false}, p->inner, end - top, STRIP_ROWS);
    tile t = tile_of(p, 1, round_up(end - top, LANES));
    for (int64_t row = top; row < end; row += t.rows) {
      t.rows = tile_height(end - row);
      t.a = strip + row - top;
      lookahead next = lookahead_of((matrix){p->c, p->c_stride, false}, row + t.rows,
                                    smaller(TILE_ROWS, p->rows - row - t.rows), 0, p->columns,
                                    divide_up(p->columns, TILE_COLUMNS));
      multiply_panels(&t, p, scratch, row, &next);
    }
  }
}

static void stream_c(const product *whole, int64_t depth, float *scratch) {
  int64_t columns =
      even_share(whole->columns, PANEL_FLOATS / depth / TILE_COLUMNS * TILE_COLUMNS, TILE_COLUMNS);
  for (int64_t k = 0; k < whole->inner; k += depth)
    for (int64_t column = 0; column < whole->columns; column += columns) {
      product terms = product_terms(whole, k, depth),
              p = product_block(&terms, 0, terms.rows, column, columns);
      sweep_c(&p, scratch);
    }
}

/* Rows `top` to `end` of a product whose b is packed, into the first rows of its c. */
static void sweep_a(const product *p, const float *panels, int64_t top, int64_t end) {
  tile t = tile_of(p, p->a.stride, 1);
  for (int64_t row = top; row < end; row += t.rows) {
    t.rows = tile_height(end - row);
    t.a = p->a.data + row * p->a.stride;
    lookahead next = lookahead_of(p->a, row + t.rows, smaller(TILE_ROWS, p->rows - row - t.rows), 0, p->inner,
                                  divide_up(p->columns, TILE_COLUMNS));
    multiply_panels(&t, p, panels, row - top, &next);
  }
}

/* For few rows and a transposed b. It finds c's transpose, b' a', in which the weight is on the left and is
 * read as it lies: only the two small matrices are turned. */
static void stream_a(const product *whole, int64_t depth, float *scratch) {
  product turned = {.a = {whole->b.data, whole->b.stride, false},
                    .b = {whole->a.data, whole->a.stride, true},
                    .c = scratch + PANEL_FLOATS,
                    .c_stride = round_up(whole->rows, LANES),
                    .rows = whole->columns,
                    .inner = whole->inner,
                    .columns = whole->rows};
  for (int64_t top = 0; top < turned.rows; top += TURNED_ROWS) {
    int64_t count = smaller(TURNED_ROWS, turned.rows - top);
    for (int64_t k = 0; k < turned.inner; k += depth) {
      product p = product_terms(&turned, k, depth);
      if (top == 0 || depth < turned.inner) pack_b(scratch, &p);
      sweep_a(&p, scratch, top, top + count);
    }
    transpose(whole->c + top, whole->c_stride, turned.c, turned.c_stride, count, whole->rows);
    for (int64_t row = 0; whole->bias && row < whole->rows; row++) {
      float *c = whole->c + row * whole->c_stride + top;
      add_scaled(as_reals(c), as_reals(whole->bias + top), 1, count);
    }
  }
}

static void stream_b_in_blocks(const product *p, int64_t depth, float *scratch) {
  int64_t rows = even_share(p->rows, BLOCK_ROWS, TILE_ROWS);
  for (int64_t row = 0; row < p->rows; row += rows) {
    product block = product_block(p, row, rows, 0, p->columns);
    stream_b(&block, depth, scratch);
  }
}

static void multiply(const product *p, product_method method, float *scratch) {
  switch (method.order) {
    case STREAM_A: stream_a(p, method.depth, scratch); break;
    case STREAM_B: stream_b_in_blocks(p, method.depth, scratch); break;
    case STREAM_C: stream_c(p, method.depth, scratch); break;
  }
}

#endif
