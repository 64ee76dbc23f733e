/* Sums and means. */

#include "ir/ops/rules.h"

static void shape_of_sum(shape_call *call) {
  const type *x = operand(call, 0);
  const attr *axes = op_attr(call->op, "axes");
  unsigned reduced = axes ? need_axes(call, axes, x) : ~0U;
  type *result = &call->results[0];
  *result = (type){.dtype = dtype_is_float(x->dtype) ? x->dtype : DTYPE_I64};
  for (int i = 0; i < x->rank; i++) {
    if (!(reduced & (1U << i)))
      result->dims[result->rank++] = x->dims[i];
    else if (op_bool(call->op, "keep"))
      result->dims[result->rank++] = 1;
  }
}

static void gradient_of_sum(backward_pass *b, int dy) {
  type kept = reduced_shape(&b->forward, forward_type(b, 0));
  if (type_count(&kept) != 1 || value_type(b->m, dy)->rank) dy = reshaped(b, 0, dy, &kept);
  attr element = attr_string("to", dtype_name(kept.dtype));
  if (value_type(b->m, dy)->dtype != kept.dtype)
    dy = gradient_step(b, 0, op_with(b->m, backward_op(b, OP_CAST), element), VALUES(dy));
  give_op(b, 0, backward_op(b, OP_BROADCAST), VALUES(dy));
}

static bool reduces(const shard_site *s, int axis) {
  const attr *axes = op_attr(s->op, "axes");
  for (int i = 0; axes && i < axes->count; i++)
    if (axes->items[i].integer == axis || axes->items[i].integer == axis - site_type(s, 0)->rank) return true;
  return !axes;
}

static int64_t labels_of_sum(const shard_site *s, int tensor, int axis) {
  if (tensor != THE_RESULT) return axis;
  if (op_bool(s->op, "keep")) return reduces(s, axis) ? NO_LABEL : axis;
  int kept = 0;
  while (reduces(s, kept) || axis-- > 0) kept++;
  return kept;
}

static const attr_spec reduce_attrs[] = {OPTIONAL("axes", ATTR_LIST, 0), OPTIONAL("keep", ATTR_BOOL, 0), {0}};

DEFINE_OP(SUM, "sum", 1, 1, 1, .traits = TRAIT_PROMOTES, .attrs = reduce_attrs, .infer = shape_of_sum,
          .gradient = gradient_of_sum, .sharding = {labels_of_sum, NULL, RULE_SUMS | RULE_PADDED});

static void shape_of_mean(shape_call *call) {
  need_float(call, 0, 0);
  shape_of_sum(call);
}

static void gradient_of_mean(backward_pass *b, int dy) {
  double inputs = (double)type_count(forward_type(b, 0)), outputs = (double)type_count(value_type(b->m, dy));
  gradient_of_sum(b, scaled(b, 0, dy, inputs > 0 ? outputs / inputs : 0));
}

static int emit_mean(shard_site *s) {
  if (s->result != SPREAD_PARTIAL || !s->size) return build_value(s->out, *s->op, s->args, 1, s->name, NULL);
  int local = build_value(s->out, *s->op, s->args, 1, step_name(s, "local"), NULL);
  double share = (double)shard_ceiling(s->size, s->line.ranks) / (double)s->size;
  return build_value(s->out, op_with(s->out, op_like(OP_SCALE, s->op), attr_float("by", share)),
                     VALUES(local), s->name, NULL);
}

DEFINE_OP(MEAN, "mean", 1, 1, 1, .attrs = reduce_attrs, .infer = shape_of_mean, .gradient = gradient_of_mean,
          .sharding = {labels_of_sum, emit_mean, RULE_SUMS | RULE_PADDED});

static void shape_of_sum_to(shape_call *call) {
  need_broadcast(call, call->given[0], need_float(call, 0, 0));
}

DEFINE_OP(SUM_TO, "sum_to", 1, 1, 1, .traits = TRAITS_OF_WEIGHT_GRAD | TRAIT_TYPED, .infer = shape_of_sum_to);
