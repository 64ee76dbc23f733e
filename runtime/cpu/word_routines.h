/* The inner loops that multiply bf16. They pack their factors into words of 32 bits, each of which holds a
 * pair of terms where the processor multiplies pairs, and else one as a float. vector/word_routines.c is
 * compiled into one table for each instruction set. */
#ifndef RUNTIME_CPU_WORD_ROUTINES_H
#define RUNTIME_CPU_WORD_ROUTINES_H

#include "runtime/cpu/routines.h"

/* As `matrix`. */
typedef struct factor {
  reals at;
  int64_t stride;
  bool transposed;
} factor;

static inline factor factor_from(factor whole, int64_t row, int64_t column) {
  whole.at =
      reals_from(whole.at, whole.transposed ? column * whole.stride + row : row * whole.stride + column);
  return whole;
}

/* As `product`, but a and b are rounded to bf16. `inner` alone decides the order of each sum. */
typedef struct rounded_product {
  factor a, b;
  reals c, bias; /* the bias may have no data */
  int64_t c_stride, rows, inner, columns;
  bool accumulate;
} rounded_product;

/* Packed matrices have room up to a multiple of this many rows and columns, and as many rows again. */
enum { WORD_MARGIN = 32 };
/* A product is made in blocks of at most this size. */
enum { WORD_ROWS = 512, WORD_DEPTH = 512, WORD_COLUMNS = 768, WORD_PANEL = 64 };
enum {
  WORD_SCRATCH_FLOATS = (WORD_ROWS + WORD_MARGIN) * (WORD_DEPTH + 16 + WORD_COLUMNS) + WORD_DEPTH * WORD_PANEL
};

/* One head of one sequence. Each buffer starts at its first element for that head. */
typedef struct attention_head {
  const attention_shape *shape;
  reals q, k, v, y;        /* for a gradient, y is dy */
  reals dq, dk, dv, dbias; /* either the first three have data, or the last */
  int64_t dk_stride;
  const uint8_t *padding; /* these three may be absent */
  const void *documents;
  reals bias;
  random_stream stream;
  int64_t first_draw;
} attention_head;

/* Attention takes at most this many queries at a time, so its scratch grows with time and not its square. */
enum { MOST_QUERIES = 64 };

static inline int64_t with_margin(int64_t count) { return round_up(count, WORD_MARGIN) + WORD_MARGIN; }

static inline int64_t attention_scratch_floats(const attention_shape *s) {
  int64_t keys = with_margin(s->keys) + 16, depth = with_margin(s->depth);
  return (s->q ? 5 : 2) * keys * depth + (s->q ? 4 : 2) * keys * MOST_QUERIES + 6 * depth * MOST_QUERIES;
}

typedef struct word_routines {
  /* `scratch` holds WORD_SCRATCH_FLOATS. */
  void (*multiply)(const rounded_product *p, float *scratch);
  /* Also in f32. */
  void (*attention)(const attention_head *h, float *scratch);
  void (*attention_grad)(const attention_head *h, float *scratch);
} word_routines;

extern const word_routines portable_words, avx2_words, avx512_words, avx512bf16_words, amx_words;

#endif
