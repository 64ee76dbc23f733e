/* linear, its gradients, and matmul: each is a stack of matrix products, cut into blocks of the result. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "ir/ops/geometry.h"
#include "runtime/cpu/blas.h"
#include "runtime/cpu/kernels.h"
#include "runtime/cpu/walk.h"

enum {
  LIBRARY_BLOCK = 512,
  ITEM_TERMS = 1 << 18,    /* fewer multiplications are not worth a thread */
  ROWS_WORTH_A_COPY = 128, /* of b, which each block of rows packs for itself */
  SMALL_B = 1 << 17,       /* elements; it stays in cache, so a quarter of those rows is worth a copy */
};

typedef struct product_settings {
  int64_t rows, inner, columns;
  bool transpose_a, transpose_b, has_bias, may_accumulate;
  walk stack; /* counts matrices */
  pieces down, across;
  product_method method;
} product_settings;

/* Where an item's matrices start in their buffers, and which block of the result it makes. */
typedef struct place {
  int64_t a, b, c, row, column;
} place;

static place place_of(const product_settings *s, int64_t item) {
  int64_t across = item % piece_count(s->across), rest = item / piece_count(s->across);
  int64_t down = rest % piece_count(s->down), layer = rest / piece_count(s->down);
  walk_run at = walk_run_at(&s->stack, layer, layer + 1);
  return (place){at.offsets[0] * s->rows * s->inner, at.offsets[1] * s->inner * s->columns,
                 layer * s->rows * s->columns, piece_start(s->down, down), piece_start(s->across, across)};
}

static rounded_product any_block_of(const work *w, int64_t item) {
  const product_settings *s = w->settings;
  place at = place_of(s, item);
  factor a = {reals_at(w, 0, at.a), s->transpose_a ? s->rows : s->inner, s->transpose_a};
  factor b = {reals_at(w, 1, at.b), s->transpose_b ? s->inner : s->columns, s->transpose_b};
  return (rounded_product){.a = factor_from(a, at.row, 0),
                           .b = factor_from(b, 0, at.column),
                           .c = reals_at(w, 2 + s->has_bias, at.c + at.row * s->columns + at.column),
                           .bias = s->has_bias ? reals_at(w, 2, at.column) : as_reals(NULL),
                           .c_stride = s->columns,
                           .rows = smaller(s->down.each, s->rows - at.row),
                           .inner = s->inner,
                           .columns = smaller(s->across.each, s->columns - at.column),
                           .accumulate = s->may_accumulate && w->call->accumulate};
}

static product block_of(const work *w, int64_t item) {
  rounded_product p = any_block_of(w, item);
  return (product){{p.a.at.data, p.a.stride, p.a.transposed},
                   {p.b.at.data, p.b.stride, p.b.transposed},
                   p.c.data,
                   p.c_stride,
                   p.rows,
                   p.inner,
                   p.columns,
                   p.accumulate,
                   p.bias.data};
}

static void rounded_item(const work *w, int64_t item) {
  rounded_product p = any_block_of(w, item);
  cpu_of(w->call->device)->words->multiply(&p, w->scratch);
}

/* Also serves for sums of no terms, where there is no library to call. */
static void library_item(const work *w, int64_t item) {
  product floats = block_of(w, item);
  if (floats.inner) blas_multiply(cpu_of(w->call->device)->blas, &floats);
  rounded_product p = any_block_of(w, item);
  for (int64_t row = 0; row < p.rows; row++) {
    reals c = reals_from(p.c, row * p.c_stride);
    if (!p.inner && !p.accumulate) memset(c.data, 0, bytes_in(c, p.columns));
    if (p.bias.data) w->routines->add_scaled(c, p.bias, 1, p.columns);
  }
}

static void own_item(const work *w, int64_t item) {
  const product_settings *s = w->settings;
  product p = block_of(w, item);
  w->routines->multiply(&p, s->method, w->scratch);
}

static product_method method_of(const product_settings *s) {
  product_method most = {STREAM_B, STREAM_B_DEPTH};
  if (s->transpose_a)
    most = (product_method){STREAM_C, STREAM_C_DEPTH};
  else if (s->rows <= FEW_ROWS)
    most = s->transpose_b ? (product_method){STREAM_A, STREAM_A_DEPTH}
                          : (product_method){STREAM_B, SHALLOW_DEPTH};
  return (product_method){most.order, even_share(s->inner, most.depth, 1)};
}

/* Our own products give the same bits however they are cut, and each cut costs a copy of one operand. So
 * there is a block for each thread, and no more. Cuts between rows come first: the kernels before and after
 * share their work by rows too, so each thread then finds its part in its own cache. */
static void cut_for_threads(product_settings *s, int threads) {
  double terms = (double)s->rows * (double)s->columns * (double)s->inner;
  int64_t blocks = s->stack.count >= threads ? 1 : (int64_t)fmin(threads, ceil(terms / ITEM_TERMS));
  int64_t least_rows = s->inner * s->columns <= SMALL_B ? ROWS_WORTH_A_COPY / 4 : ROWS_WORTH_A_COPY;
  int64_t down = smaller(blocks, divide_up(s->rows, least_rows));
  while (blocks % down) down--;
  s->down = (pieces){s->rows, round_up(divide_up(s->rows, down), 4)};
  s->across = (pieces){s->columns, round_up(divide_up(s->columns, blocks / down), 64)};
}

static kernel products(cpu_device *d, const module *m, const op *o, product_settings s) {
  if (larger(s.rows, larger(s.inner, s.columns)) > INT_MAX)
    fail_at(d->base.arena->context, op_location(m, o), "%s: a matrix may have at most %d rows or columns",
            o->name, INT_MAX);
  if (!s.stack.rank) s.stack = walk_of(d->base.arena, NULL, 0);
  bool rounds = find_halves(m, o) && s.inner, own = rounds || (!d->blas && s.inner);
  if (own) {
    s.method = method_of(&s);
    cut_for_threads(&s, d->threads);
    cpu_reserve(d, 0, (rounds ? WORD_SCRATCH_FLOATS : PRODUCT_SCRATCH_FLOATS) * (int64_t)sizeof(float));
  } else {
    s.down = (pieces){s.rows, LIBRARY_BLOCK};
    s.across = (pieces){s.columns, LIBRARY_BLOCK};
  }
  int64_t items = s.stack.count * piece_count(s.down) * piece_count(s.across);
  return cpu_item_kernel(d, rounds ? rounded_item : own ? own_item : library_item, items, &s, sizeof s);
}

kernel cpu_linear(cpu_device *d, const module *m, const op *o) {
  const type *weight = arg_type(m, o, 1);
  return products(d, m, o,
                  (product_settings){row_count(arg_type(m, o, 0)), weight->dims[1], weight->dims[0],
                                     .transpose_b = true, .has_bias = o->arg_count == 3});
}

kernel cpu_linear_grad(cpu_device *d, const module *m, const op *o) {
  const type *weight = arg_type(m, o, 1);
  return products(
      d, m, o, (product_settings){row_count(arg_type(m, o, 0)), weight->dims[0], .columns = weight->dims[1]});
}

kernel cpu_linear_grad_weight(cpu_device *d, const module *m, const op *o) {
  const type *dy = arg_type(m, o, 0);
  return products(d, m, o,
                  (product_settings){last_dim(dy), row_count(dy), last_dim(arg_type(m, o, 1)),
                                     .transpose_a = true, .may_accumulate = true});
}

kernel cpu_matmul(cpu_device *d, const module *m, const op *o) {
  matmul_geometry g = matmul_geometry_of(o, arg_type(m, o, 0), arg_type(m, o, 1));
  type stack;
  g.a.rank -= 2;
  g.b.rank -= 2;
  type_broadcast(&g.a, &g.b, &stack);
  product_settings s = {g.rows, g.inner, g.columns, g.transpose_a, .transpose_b = g.transpose_b};
  if (type_count(&g.b) == 1 && !g.transpose_a)
    s.rows *= type_count(&stack); /* the whole stack is one tall matrix */
  else
    s.stack = walk_broadcasting(d->base.arena, &stack, &g.a, &g.b);
  return products(d, m, o, s);
}
