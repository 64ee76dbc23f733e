/* Softmax and the norms, with their gradients. */
#include "ir/ops/geometry.h"
#include "runtime/cpu/kernels.h"

/* The argument is [outer, length, inner], and the softmax runs along `length`. */
typedef struct softmax_settings {
  pieces outer, inner;
  int64_t length;
  bool gradient;
} softmax_settings;

static void softmax_rows_item(const work *w, int64_t item) {
  const softmax_settings *s = w->settings;
  for (int64_t row = piece_start(s->outer, item); row < piece_end(s->outer, item); row++) {
    int64_t at = row * s->length;
    if (s->gradient)
      w->routines->softmax_grad_row(reals_at(w, 2, at), reals_at(w, 0, at), reals_at(w, 1, at), s->length);
    else
      w->routines->softmax_row(reals_at(w, 1, at), reals_at(w, 0, at), s->length, 1);
  }
}

static void softmax_columns_item(const work *w, int64_t item) {
  const softmax_settings *s = w->settings;
  int64_t down = item / piece_count(s->inner), across = item % piece_count(s->inner);
  int64_t stride = s->inner.total, columns = piece_size(s->inner, across);
  for (int64_t layer = piece_start(s->outer, down); layer < piece_end(s->outer, down); layer++) {
    int64_t at = layer * s->length * stride + piece_start(s->inner, across);
    if (s->gradient)
      w->routines->softmax_grad_columns(reals_at(w, 2, at), reals_at(w, 0, at), reals_at(w, 1, at), s->length,
                                        columns, stride);
    else
      w->routines->softmax_columns(reals_at(w, 1, at), reals_at(w, 0, at), s->length, columns, stride);
  }
}

kernel cpu_softmax(cpu_device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0);
  int axis = op_axis(o, x);
  softmax_settings s = {pieces_of(type_extent(x, 0, axis), type_extent(x, axis, x->rank)),
                        pieces_of(type_extent(x, axis + 1, x->rank), x->dims[axis]), x->dims[axis],
                        o->kind == OP_SOFTMAX_GRAD};
  s.inner.each = round_up(s.inner.each, 64);
  return cpu_item_kernel(d, s.inner.total == 1 ? softmax_rows_item : softmax_columns_item,
                         piece_count(s.outer) * piece_count(s.inner), &s, sizeof s);
}

typedef struct norm_settings {
  pieces rows;
  int64_t width;
  float eps;
  bool centered;
} norm_settings;

static norm_settings norm_settings_of(const module *m, const op *o) {
  const type *x = arg_type(m, o, 0);
  bool centered =
      o->kind == OP_LAYER_NORM || o->kind == OP_LAYER_NORM_GRAD || o->kind == OP_LAYER_NORM_GRAD_WEIGHT;
  return (norm_settings){pieces_of(row_count(x), last_dim(x)), last_dim(x), (float)op_float(o, "eps"),
                         centered};
}

/* The item's rows; `at` is where they start. */
static norm_rows rows_of_item(const work *w, int64_t item, int64_t *at) {
  const norm_settings *s = w->settings;
  *at = piece_start(s->rows, item) * s->width;
  return (norm_rows){piece_size(s->rows, item), s->width, s->eps, s->centered};
}

static void norm_item(const work *w, int64_t item) {
  int64_t at;
  norm_rows n = rows_of_item(w, item, &at);
  w->routines->norm(&n, reals_at(w, 2 + n.centered, at), reals_at(w, 0, at), reals_at(w, 1, 0),
                    n.centered ? reals_at(w, 2, 0) : as_reals(NULL));
}

kernel cpu_norm(cpu_device *d, const module *m, const op *o) {
  norm_settings s = norm_settings_of(m, o);
  return cpu_item_kernel(d, norm_item, piece_count(s.rows), &s, sizeof s);
}

static void norm_grad_item(const work *w, int64_t item) {
  int64_t at;
  norm_rows n = rows_of_item(w, item, &at);
  w->routines->norm_grad(&n, reals_at(w, 3, at), reals_at(w, 0, at), reals_at(w, 1, at), reals_at(w, 2, 0));
}

kernel cpu_norm_grad(cpu_device *d, const module *m, const op *o) {
  norm_settings s = norm_settings_of(m, o);
  return cpu_item_kernel(d, norm_grad_item, piece_count(s.rows), &s, sizeof s);
}

/* Each item leaves its rows' sum as one row of the shared workspace. */
static void norm_weight_part_item(const work *w, int64_t item) {
  int64_t at;
  norm_rows n = rows_of_item(w, item, &at);
  w->routines->norm_grad_weight(&n, (float *)w->shared + item * n.width, reals_at(w, 0, at),
                                reals_at(w, 1, at));
}

static void norm_weight_total_item(const work *w, int64_t item) {
  const norm_settings *s = w->settings;
  int64_t first = item * SUM_COLUMNS, columns = smaller(SUM_COLUMNS, s->width - first);
  double totals[SUM_COLUMNS] = {0};
  w->routines->sum_columns(totals, as_reals((const float *)w->shared + first), piece_count(s->rows), columns,
                           s->width);
  reals dw = reals_at(w, 2, first);
  for (int64_t i = 0; i < columns; i++)
    set_real(dw, i, w->call->accumulate ? real_at(dw, i) + (float)totals[i] : (float)totals[i]);
}

static bool run_norm_grad_weight(const void *settings, const kernel_call *call) {
  const norm_settings *s = settings;
  cpu_for_each(call, s, norm_weight_part_item, piece_count(s->rows));
  cpu_for_each(call, s, norm_weight_total_item, divide_up(s->width, SUM_COLUMNS));
  return true;
}

kernel cpu_norm_grad_weight(cpu_device *d, const module *m, const op *o) {
  norm_settings s = norm_settings_of(m, o);
  s.rows.each = 64;
  cpu_reserve(d, piece_count(s.rows) * s.width * (int64_t)sizeof(float), 0);
  return cpu_kernel(d, run_norm_grad_weight, &s, sizeof s);
}
