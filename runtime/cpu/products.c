/* linear, its gradients, and matmul: each is a stack of matrix products, cut into blocks of the result. */
#include <limits.h>
#include <string.h>

#include "ir/geometry.h"
#include "runtime/cpu/blas.h"
#include "runtime/cpu/kernels.h"
#include "runtime/cpu/walk.h"

enum { BLOCK = 512 };

typedef struct product_settings {
  int64_t rows, inner, columns;
  bool transpose_a, transpose_b, has_bias, may_accumulate;
  walk stack; /* counts matrices */
  pieces down, across;
} product_settings;

static product block_of(const work *w, int64_t item) {
  const product_settings *s = w->settings;
  int64_t across = item % piece_count(s->across), rest = item / piece_count(s->across);
  int64_t down = rest % piece_count(s->down), layer = rest / piece_count(s->down);
  int64_t row = piece_start(s->down, down), column = piece_start(s->across, across);
  walk_run at = walk_run_at(&s->stack, layer, layer + 1);
  matrix a = {floats(w, 0) + at.offsets[0] * s->rows * s->inner, s->transpose_a ? s->rows : s->inner,
              s->transpose_a};
  matrix b = {floats(w, 1) + at.offsets[1] * s->inner * s->columns, s->transpose_b ? s->inner : s->columns,
              s->transpose_b};
  return (product){.a = matrix_from(a, row, 0),
                   .b = matrix_from(b, 0, column),
                   .c = floats(w, 2 + s->has_bias) + (layer * s->rows + row) * s->columns + column,
                   .c_stride = s->columns,
                   .rows = piece_size(s->down, down),
                   .inner = s->inner,
                   .columns = piece_size(s->across, across),
                   .accumulate = s->may_accumulate && w->call->accumulate};
}

static void product_item(const work *w, int64_t item) {
  const product_settings *s = w->settings;
  product p = block_of(w, item);
  if (p.inner) blas_multiply(cpu_of(w->call->device)->blas, &p);
  for (int64_t row = 0; row < p.rows; row++) {
    float *c = p.c + row * p.c_stride;
    if (!p.inner && !p.accumulate) memset(c, 0, p.columns * sizeof *c);
    if (s->has_bias)
      w->routines->map(
          MAP_ADD, c, (map_argument){c, false},
          (map_argument){floats(w, 2) + piece_start(s->across, item % piece_count(s->across)), false},
          p.columns);
  }
}

static kernel products(cpu_device *d, const module *m, const op *o, product_settings s) {
  if (larger(s.rows, larger(s.inner, s.columns)) > INT_MAX)
    fail_at(d->base.arena->context, op_location(m, o), "%s: a matrix may have at most %d rows or columns",
            o->name, INT_MAX);
  if (!s.stack.rank) s.stack = walk_of(d->base.arena, NULL, 0);
  s.down = (pieces){s.rows, BLOCK};
  s.across = (pieces){s.columns, BLOCK};
  return cpu_item_kernel(d, product_item, s.stack.count * piece_count(s.down) * piece_count(s.across), &s,
                         sizeof s);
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
