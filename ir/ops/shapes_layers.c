/* Shape rules of the layers, and of their gradients. */
#include <inttypes.h>

#include "ir/ops/geometry.h"
#include "ir/ops/shape_rules.h"

static int64_t width_of(const type *t) { return t->dims[t->rank - 1]; }

static type with_width(const type *t, int64_t width) {
  type changed = *t;
  changed.dims[t->rank - 1] = width;
  return changed;
}

static type vector_of(const type *t, int64_t length) {
  return (type){.dtype = t->dtype, .rank = 1, .dims = {length}};
}

static void need_same_element(const shape_call *call, int i, int j) {
  if (operand(call, i)->dtype != operand(call, j)->dtype)
    refuse(call, "%s, but %s; cast one of them", describe_operand(call, i), describe_operand(call, j));
}

/* Argument 0 times the matrix in argument 1, along that matrix's axis `inner`. */
static void multiply_by_weight(shape_call *call, int inner) {
  const type *x = need_float(call, 0, 1), *w = need_float(call, 1, 0);
  need_same_element(call, 0, 1);
  if (w->rank != 2) refuse(call, "%s, but a weight is [out, in]", describe_operand(call, 1));
  if (width_of(x) != w->dims[inner])
    refuse(call, "%%%s has width %" PRId64 ", but %s; a weight is [out, in]",
           call->m->values[call->args[0]].name, width_of(x), describe_operand(call, 1));
  call->results[0] = with_width(x, w->dims[1 - inner]);
}

void shape_of_linear(shape_call *call) {
  multiply_by_weight(call, 1);
  type bias = vector_of(&call->results[0], width_of(&call->results[0]));
  if (call->arg_count == 3) need_type(call, 2, &bias);
}

void shape_of_linear_grad(shape_call *call) { multiply_by_weight(call, 0); }

void shape_of_linear_grad_weight(shape_call *call) {
  const type *dy = need_float(call, 0, 1);
  type x = with_width(dy, width_of(need_float(call, 1, 1)));
  need_type(call, 1, &x);
  call->results[0] = (type){.dtype = dy->dtype, .rank = 2, .dims = {width_of(dy), width_of(&x)}};
}

void shape_of_matmul(shape_call *call) {
  const type *a = need_float(call, 0, 1), *b = need_float(call, 1, 1);
  need_same_element(call, 0, 1);
  matmul_geometry g = matmul_geometry_of(call->op, a, b);
  if (g.inner != g.inner_of_b)
    refuse(call, "%s and %s, so the inner sizes are %" PRId64 " and %" PRId64 "; they must be equal",
           describe_operand(call, 0), describe_operand(call, 1), g.inner, g.inner_of_b);
  type *result = &call->results[0];
  g.a.rank -= 2;
  g.b.rank -= 2;
  if (!type_broadcast(&g.a, &g.b, result))
    refuse(call, "%s and %s, whose batch axes do not broadcast together", describe_operand(call, 0),
           describe_operand(call, 1));
  if (a->rank > 1) result->dims[result->rank++] = g.rows;
  if (b->rank > 1) result->dims[result->rank++] = g.columns;
}

void shape_of_softmax(shape_call *call) {
  shape_of_float_map(call);
  need_axis(call, op_int(call->op, "axis"), operand(call, 0));
}

void shape_of_norm(shape_call *call) {
  const type *x = need_float(call, 0, 1);
  type row = vector_of(x, width_of(x));
  for (int i = 1; i < call->arg_count; i++) need_type(call, i, &row);
  call->results[0] = *x;
}

void shape_of_norm_grad_weight(shape_call *call) {
  const type *x = need_type(call, 1, need_float(call, 0, 1));
  call->results[0] = vector_of(x, width_of(x));
}

void shape_of_norm_grad(shape_call *call) {
  shape_of_norm_grad_weight(call);
  need_type(call, 2, &call->results[0]);
  call->results[0] = *operand(call, 1);
}

static const type *need_ids(const shape_call *call, int i) {
  const type *ids = operand(call, i);
  if (dtype_is_float(ids->dtype) || ids->dtype == DTYPE_BOOL)
    refuse(call, "%s, but must hold integers", describe_operand(call, i));
  return ids;
}

static type looked_up(const shape_call *call, const type *table) {
  type rows = *need_ids(call, 1);
  if (table->rank != 2)
    refuse(call, "the table is %s, but must be [rows, width]", describe_type(call->m->store, table));
  if (rows.rank == MAX_RANK) refuse(call, "a tensor may have at most %d axes", MAX_RANK);
  rows.dtype = table->dtype;
  rows.dims[rows.rank++] = table->dims[1];
  return rows;
}

void shape_of_embedding(shape_call *call) { call->results[0] = looked_up(call, need_float(call, 0, 0)); }

void shape_of_embedding_grad(shape_call *call) {
  type dy = looked_up(call, call->given[0]);
  need_float(call, 0, 0);
  need_type(call, 0, &dy);
}

/* Checks q, k and v, which are the arguments from `first` on. */
static void check_attention(const shape_call *call, int first) {
  for (int i = first; i < first + 3; i++)
    if (need_float(call, i, 0)->rank != 3)
      refuse(call, "%s, but must be [batch, time, width]", describe_operand(call, i));
  type keys = *operand(call, first);
  keys.dims[1] = operand(call, first + 1)->dims[1];
  need_type(call, first + 1, &keys);
  need_type(call, first + 2, &keys);
  if (width_of(&keys) % op_int(call->op, "heads") != 0)
    refuse(call, "the width, %" PRId64 ", is not a multiple of the %" PRId64 " heads", width_of(&keys),
           op_int(call->op, "heads"));
}

void shape_of_attention(shape_call *call) {
  check_attention(call, 0);
  call->results[0] = *operand(call, 0);
}

void shape_of_attention_grad(shape_call *call) {
  check_attention(call, 1);
  need_type(call, 0, operand(call, 1));
  for (int i = 0; i < 3; i++) call->results[i] = *operand(call, i + 1);
}

/* Checks logits and labels, which are the arguments from `first` on. Returns the loss's type. */
static type check_labels(const shape_call *call, int first) {
  type labels = *need_float(call, first, 1), loss = {.dtype = labels.dtype};
  labels.rank--;
  if (!type_same_shape(need_ids(call, first + 1), &labels))
    refuse(call, "%s and %s, but the labels must have the logits' shape without its last axis",
           describe_operand(call, first), describe_operand(call, first + 1));
  return loss;
}

void shape_of_cross_entropy(shape_call *call) {
  call->results[0] = check_labels(call, 0);
  bool whole_count = call->given && call->given[1]->dtype == DTYPE_I64;
  call->results[1] = (type){.dtype = whole_count ? DTYPE_I64 : DTYPE_F32};
}

void shape_of_cross_entropy_grad(shape_call *call) {
  type loss = check_labels(call, 1);
  need_type(call, 0, &loss);
  call->results[0] = *operand(call, 1);
}
