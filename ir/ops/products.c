/* Products of matrices. */
#include <inttypes.h>

#include "ir/ops/rules.h"

static type with_width(const type *t, int64_t width) {
  type changed = *t;
  changed.dims[t->rank - 1] = width;
  return changed;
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

static void shape_of_linear(shape_call *call) {
  multiply_by_weight(call, 1);
  type bias = vector_of(&call->results[0], width_of(&call->results[0]));
  if (call->arg_count == 3) need_type(call, 2, &bias);
}

static void gradient_of_linear(backward_pass *b, int dy) {
  give_op(b, 0, backward_op(b, OP_LINEAR_GRAD), VALUES(dy, forward_arg(b, 1)));
  give_op(b, 1, backward_op(b, OP_LINEAR_GRAD_WEIGHT), VALUES(dy, forward_arg(b, 0)));
  give(b, 2, dy);
}

static int64_t labels_of_linear(const shard_site *s, int tensor, int axis) {
  if (tensor > 0) return axis == 0 ? COLUMNS : INNER;
  return !is_last_axis(s, tensor, axis) ? axis : tensor == THE_RESULT ? COLUMNS : INNER;
}

static double flops_of_linear(const module *m, const op *o) {
  return 2 * (double)type_count(result_type(m, o, 0)) * (double)arg_type(m, o, 1)->dims[1];
}

DEFINE_OP(LINEAR, "linear", 2, 3, 1, .infer = shape_of_linear, .gradient = gradient_of_linear,
          .sharding = {labels_of_linear, NULL, RULE_SUMS | RULE_PADDED | RULE_BIASED},
          .flops = flops_of_linear);

static void shape_of_matmul(shape_call *call) {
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

typedef struct factor {
  int value;
  bool transposed;
} factor;

static factor flipped(factor f) { return (factor){f.value, !f.transposed}; }

static bool has_whole_stack(const backward_pass *b, int i) {
  const type *own = forward_type(b, i), *other = forward_type(b, 1 - i),
             *y = value_type(b->m, b->forward.first_result);
  bool whole = own->rank > 1 && other->rank > 1 && own->rank == y->rank;
  for (int axis = 0; whole && axis < y->rank - 2; axis++) whole = own->dims[axis] == y->dims[axis];
  return whole;
}

/* Gives argument i the product left * right, or its transpose where the argument was used transposed. */
static void give_product(backward_pass *b, int i, factor left, factor right, bool transposed,
                         const type *matrix) {
  factor first = transposed ? flipped(right) : left, second = transposed ? flipped(left) : right;
  op header = backward_op(b, OP_MATMUL);
  if (first.transposed) header = op_with(b->m, header, attr_bool("transpose_a", true));
  if (second.transposed) header = op_with(b->m, header, attr_bool("transpose_b", true));
  if (has_whole_stack(b, i)) {
    give_op(b, i, header, VALUES(first.value, second.value));
    return;
  }
  int g = gradient_step(b, i, header, VALUES(first.value, second.value));
  if (forward_type(b, i)->rank == 1) {
    if (!type_same_shape(value_type(b->m, g), matrix))
      g = build_value(b->m, backward_op(b, OP_SUM_TO), VALUES(g), gradient_name(b, i), matrix);
    g = reshaped(b, i, g, forward_type(b, i));
  }
  give(b, i, g);
}

static void gradient_of_matmul(backward_pass *b, int dy) {
  matmul_geometry g = matmul_geometry_of(&b->forward, forward_type(b, 0), forward_type(b, 1));
  type whole = *value_type(b->m, dy);
  whole.rank = g.a.rank > g.b.rank ? g.a.rank : g.b.rank;
  whole.dims[whole.rank - 2] = g.rows;
  whole.dims[whole.rank - 1] = g.columns;
  factor d = {reshaped(b, 0, dy, &whole), false};
  if (wants_gradient(b, 0)) {
    factor right = {reshaped(b, 0, forward_arg(b, 1), &g.b), !g.transpose_b};
    give_product(b, 0, d, right, g.transpose_a, &g.a);
  }
  if (!wants_gradient(b, 1)) return;
  int x = reshaped(b, 1, forward_arg(b, 0), &g.a);
  if (forward_type(b, 1)->rank == 2 && !g.transpose_a) /* a weight: one product over the whole batch */
    give_op(b, 1, backward_op(b, OP_LINEAR_GRAD_WEIGHT),
            VALUES(g.transpose_b ? d.value : x, g.transpose_b ? x : d.value));
  else
    give_product(b, 1, (factor){x, !g.transpose_a}, d, g.transpose_b, &g.b);
}

static int64_t labels_of_matmul(const shard_site *s, int tensor, int axis) {
  const type *t = site_type(s, tensor);
  bool has_rows = site_type(s, 0)->rank > 1, has_columns = site_type(s, 1)->rank > 1;
  int batch_axes = t->rank - (tensor == THE_RESULT ? has_rows + has_columns : 2);
  if (axis < batch_axes) return t->dims[axis] == 1 ? NO_LABEL : batch_axes - axis;
  if (tensor == THE_RESULT) return axis == batch_axes && has_rows ? ROWS : COLUMNS;
  if (t->rank == 1) return INNER;
  bool second = is_last_axis(s, tensor, axis) != op_bool(s->op, tensor ? "transpose_b" : "transpose_a");
  if (tensor == 0) return second ? INNER : ROWS;
  return second ? COLUMNS : INNER;
}

static double flops_of_matmul(const module *m, const op *o) {
  int64_t inner = matmul_geometry_of(o, arg_type(m, o, 0), arg_type(m, o, 1)).inner;
  return 2 * (double)type_count(result_type(m, o, 0)) * (double)inner;
}

DEFINE_OP(MATMUL, "matmul", 2, 2, 1,
          .attrs = ATTRS(OPTIONAL("transpose_a", ATTR_BOOL, 0), OPTIONAL("transpose_b", ATTR_BOOL, 0)),
          .infer = shape_of_matmul, .gradient = gradient_of_matmul,
          .sharding = {labels_of_matmul, NULL, RULE_SUMS | RULE_PADDED}, .flops = flops_of_matmul);

static void shape_of_linear_grad(shape_call *call) { multiply_by_weight(call, 0); }

DEFINE_OP(LINEAR_GRAD, "linear_grad", 2, 2, 1, .traits = TRAITS_OF_GRAD, .infer = shape_of_linear_grad);

static void shape_of_linear_grad_weight(shape_call *call) {
  const type *dy = need_float(call, 0, 1);
  type x = with_width(dy, width_of(need_float(call, 1, 1)));
  need_type(call, 1, &x);
  call->results[0] = (type){.dtype = dy->dtype, .rank = 2, .dims = {width_of(dy), width_of(&x)}};
}

DEFINE_OP(LINEAR_GRAD_WEIGHT, "linear_grad_weight", 2, 2, 1, .traits = TRAITS_OF_WEIGHT_GRAD,
          .infer = shape_of_linear_grad_weight);

static void shape_of_round_once(shape_call *call) {
  if (value_type(call->m, call->args[0])->dtype != DTYPE_F32 || !call->widened)
    refuse(call, "%s, but it rounds f32 to bf16", describe_operand(call, 0));
  need_type(call, 0, call->given[0]);
}

DEFINE_OP(ROUND_ONCE, "round_once", 1, 1, 1, .traits = TRAIT_ACCUMULATES | TRAIT_TYPED,
          .infer = shape_of_round_once);
