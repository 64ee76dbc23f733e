/* Products of bf16 factors, of any size. A block of a is packed once and meets each panel of b in turn, while
 * the next panel is fetched. Sums stay in f32 in the scratch until their last terms are in. */
#ifndef RUNTIME_CPU_VECTOR_ROUNDED_PRODUCTS_H
#define RUNTIME_CPU_VECTOR_ROUNDED_PRODUCTS_H

#include "runtime/cpu/vector/words.h"

/* Rows of memory, which are fetched a share at a time. */
typedef struct upcoming {
  const char *next;
  int64_t stride, bytes, rows, share;
} upcoming;

INLINE upcoming upcoming_of(factor f, int64_t rows, int64_t columns, int64_t turns) {
  int64_t size = f.at.is_half ? 2 : 4, height = f.transposed ? columns : rows;
  return (upcoming){f.at.data, f.stride * size, (f.transposed ? rows : columns) * size, height,
                    divide_up(height, turns)};
}

INLINE void fetch_share(upcoming *u) {
  for (int64_t i = 0; i < u->share && u->rows > 0; i++) {
    for (int64_t at = 0; at < u->bytes; at += 64) __builtin_prefetch(u->next + at, 0, 2);
    if (--u->rows) u->next += u->stride;
  }
}

INLINE void write_rows(const rounded_product *p, const float *sums, int64_t top, int64_t rows,
                       int64_t columns) {
  reals c = reals_from(p->c, top * p->c_stride), bias = p->bias;
  bool accumulate = p->accumulate;
  for (int64_t row = 0, stride = p->c_stride; row < rows; row++) {
    UNROLLED for (int64_t i = 0; i < WORD_PANEL; i += LANES) {
      int64_t left = columns - i;
      if (left <= 0) break;
      vector sum = load(sums + row * WORD_PANEL + i);
      if (accumulate) sum += load_reals(c, row * stride + i, left);
      if (bias.data) sum += load_reals(bias, i, left);
      store_reals(c, row * stride + i, sum, left);
    }
  }
}

/* Nearly all go through the first two, whose tests fold away. */
static void write_sums(const rounded_product *p, const float *sums, int64_t top, int64_t rows) {
  bool is_usual = p->columns == WORD_PANEL && !p->bias.data && p->c.is_half != p->accumulate;
  if (is_usual && p->accumulate)
    write_rows(&(rounded_product){.c = {p->c.data, false}, .c_stride = p->c_stride, .accumulate = true}, sums,
               top, rows, WORD_PANEL);
  else if (is_usual)
    write_rows(&(rounded_product){.c = {p->c.data, true}, .c_stride = p->c_stride}, sums, top, rows,
               WORD_PANEL);
  else
    write_rows(p, sums, top, rows, p->columns);
}

/* Where some terms of a block's sums go. */
typedef struct pass {
  words a, b;
  float *sums; /* of the panel */
  int64_t first, terms;
} pass;

static void multiply_panel(const rounded_product *p, const pass *s, upcoming next) {
  bool is_last = s->first + s->terms == p->inner, is_only = is_last && !s->first;
  pack_right(s->b, factor_from(p->b, s->first, 0), s->terms, p->columns, true);
  upcoming written = upcoming_of((factor){p->c, p->c_stride, false}, is_last ? p->rows : 0, p->columns, 1);
  written.share = WORD_STRIP;
  for (int64_t row = 0; row < p->rows; row += WORD_STRIP) {
    int64_t rows = smaller(WORD_STRIP, p->rows - row);
    float *sums = s->sums + (is_only ? 0 : row * WORD_PANEL);
    fetch_share(&written);
    fetch_share(&next);
    multiply_words((product){{s->a.at + row * s->a.stride, s->a.stride, false},
                             {s->b.at, WORD_PANEL, false},
                             sums,
                             WORD_PANEL,
                             rows,
                             words_for(s->terms, true),
                             p->columns,
                             s->first > 0,
                             NULL},
                   true);
    if (is_last) write_sums(p, sums, row, rows);
  }
}

static rounded_product rounded_block(rounded_product p, int64_t row, int64_t rows, int64_t column,
                                     int64_t columns) {
  p.a = factor_from(p.a, row, 0);
  p.b = factor_from(p.b, 0, column);
  p.c = reals_from(p.c, row * p.c_stride + column);
  if (p.bias.data) p.bias = reals_from(p.bias, column);
  p.rows = smaller(rows, p.rows - row);
  p.columns = smaller(columns, p.columns - column);
  return p;
}

static void multiply_block(const rounded_product *p, int64_t depth, float *scratch) {
  enum { ROOM = WORD_ROWS + WORD_MARGIN };
  pass s = {.a = {scratch + WORD_DEPTH * WORD_PANEL, left_stride(words_for(depth, true))},
            .b = {scratch, WORD_PANEL}};
  for (; s.first < p->inner; s.first += depth) {
    s.terms = smaller(depth, p->inner - s.first);
    pack_left(s.a, factor_from(p->a, 0, s.first), p->rows, s.terms, true);
    for (int64_t column = 0; column < p->columns; column += WORD_PANEL) {
      rounded_product panel = rounded_block(*p, 0, p->rows, column, WORD_PANEL);
      int64_t beyond = smaller(WORD_PANEL, p->columns - column - WORD_PANEL);
      upcoming next = {0};
      if (beyond > 0)
        next = upcoming_of(factor_from(panel.b, s.first, WORD_PANEL), s.terms, beyond,
                           divide_up(p->rows, WORD_STRIP));
      s.sums = s.a.at + ROOM * s.a.stride + (depth < p->inner ? column * with_margin(p->rows) : 0);
      multiply_panel(&panel, &s, next);
    }
  }
}

static void multiply_rounded(const rounded_product *p, float *scratch) {
  int64_t depth = even_share(p->inner, WORD_DEPTH * PAIR, WORD_UNIT * PAIR),
          rows = even_share(p->rows, WORD_ROWS, 32);
  int64_t columns = depth < p->inner ? even_share(p->columns, WORD_COLUMNS, WORD_PANEL) : p->columns;
  open_tiles();
  for (int64_t row = 0; row < p->rows; row += rows)
    for (int64_t column = 0; column < p->columns; column += columns) {
      rounded_product block = rounded_block(*p, row, rows, column, columns);
      multiply_block(&block, depth, scratch);
    }
  close_tiles();
}

#endif
