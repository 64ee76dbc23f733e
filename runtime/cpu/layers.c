/* Softmax, the norms and attention, with their gradients. */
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
      w->routines->softmax_grad_row(floats(w, 2) + at, floats(w, 0) + at, floats(w, 1) + at, s->length);
    else
      w->routines->softmax_row(floats(w, 1) + at, floats(w, 0) + at, s->length, 1);
  }
}

static void softmax_columns_item(const work *w, int64_t item) {
  const softmax_settings *s = w->settings;
  int64_t down = item / piece_count(s->inner), across = item % piece_count(s->inner);
  int64_t stride = s->inner.total, columns = piece_size(s->inner, across);
  for (int64_t layer = piece_start(s->outer, down); layer < piece_end(s->outer, down); layer++) {
    int64_t at = layer * s->length * stride + piece_start(s->inner, across);
    if (s->gradient)
      w->routines->softmax_grad_columns(floats(w, 2) + at, floats(w, 0) + at, floats(w, 1) + at, s->length,
                                        columns, stride);
    else
      w->routines->softmax_columns(floats(w, 1) + at, floats(w, 0) + at, s->length, columns, stride);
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
  w->routines->norm(&n, floats(w, 2 + n.centered) + at, floats(w, 0) + at, floats(w, 1),
                    n.centered ? floats(w, 2) : NULL);
}

kernel cpu_norm(cpu_device *d, const module *m, const op *o) {
  norm_settings s = norm_settings_of(m, o);
  return cpu_item_kernel(d, norm_item, piece_count(s.rows), &s, sizeof s);
}

static void norm_grad_item(const work *w, int64_t item) {
  int64_t at;
  norm_rows n = rows_of_item(w, item, &at);
  w->routines->norm_grad(&n, floats(w, 3) + at, floats(w, 0) + at, floats(w, 1) + at, floats(w, 2));
}

kernel cpu_norm_grad(cpu_device *d, const module *m, const op *o) {
  norm_settings s = norm_settings_of(m, o);
  return cpu_item_kernel(d, norm_grad_item, piece_count(s.rows), &s, sizeof s);
}

/* Each item leaves its rows' sum as one row of the shared workspace. */
static void norm_weight_part_item(const work *w, int64_t item) {
  int64_t at;
  norm_rows n = rows_of_item(w, item, &at);
  w->routines->norm_grad_weight(&n, (float *)w->shared + item * n.width, floats(w, 0) + at,
                                floats(w, 1) + at);
}

static void norm_weight_total_item(const work *w, int64_t item) {
  const norm_settings *s = w->settings;
  int64_t first = item * SUM_COLUMNS, columns = smaller(SUM_COLUMNS, s->width - first);
  double totals[SUM_COLUMNS] = {0};
  w->routines->sum_columns(totals, (const float *)w->shared + first, piece_count(s->rows), columns, s->width);
  float *dw = floats(w, 2) + first;
  for (int64_t i = 0; i < columns; i++)
    dw[i] = w->call->accumulate ? dw[i] + (float)totals[i] : (float)totals[i];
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

typedef struct attention_settings {
  attention_head head;
  int64_t heads;
  bool gradient;
} attention_settings;

static void attention_item(const work *w, int64_t item) {
  /* Which of the gradient's buffers (dy, q, k, v, dq, dk, dv) have a row for each key. Attention's own
   * (q, k, v, y) line up with those from the second on. */
  static const bool by_key[] = {false, false, true, true, false, true, true};
  const attention_settings *s = w->settings;
  const attention_head *h = &s->head;
  float *buffers[7];
  for (int i = 0; i < (s->gradient ? 7 : 4); i++) {
    int64_t rows = by_key[i + !s->gradient] ? h->keys : h->queries;
    buffers[i] = floats(w, i) + item / s->heads * rows * h->stride + item % s->heads * h->width;
  }
  (s->gradient ? w->routines->attention_grad : w->routines->attention)(h, buffers, w->scratch);
}

kernel cpu_attention(cpu_device *d, const module *m, const op *o) {
  const type *q = arg_type(m, o, 0), *k = arg_type(m, o, 2);
  int64_t heads = op_int(o, "heads");
  attention_settings s = {{q->dims[1], k->dims[1], q->dims[2] / heads, q->dims[2], op_bool(o, "causal")},
                          heads,
                          o->kind == OP_ATTENTION_GRAD};
  cpu_reserve(d, 0, attention_scratch_floats(&s.head) * (int64_t)sizeof(float));
  return cpu_item_kernel(d, attention_item, q->dims[0] * heads, &s, sizeof s);
}
