/* Softmax, norms and attention. */
#include <inttypes.h>

#include "ir/ops/rules.h"

static void shape_of_softmax(shape_call *call) {
  shape_of_float_map(call);
  need_axis(call, op_int(call->op, "axis"), operand(call, 0));
}

static void gradient_of_softmax(backward_pass *b, int dy) { from_result(b, OP_SOFTMAX_GRAD, dy); }

static const attr_spec softmax_attrs[] = {OPTIONAL("axis", ATTR_INT, -1), {0}};

DEFINE_OP(SOFTMAX, "softmax", 1, 1, 1, .attrs = softmax_attrs, .infer = shape_of_softmax,
          .gradient = gradient_of_softmax, .sharding = {labels_but_its_axis, NULL, RULE_PADDED});

static void shape_of_norm(shape_call *call) {
  const type *x = need_float(call, 0, 1);
  type row = vector_of(x, width_of(x));
  for (int i = 1; i < call->arg_count; i++) need_type(call, i, &row);
  call->results[0] = *x;
}

static void gradient_of_norm(backward_pass *b, int dy, op_kind for_input, op_kind for_weight) {
  give_op(b, 0, backward_alike(b, for_input), VALUES(dy, forward_arg(b, 0), forward_arg(b, 1)));
  give_op(b, 1, backward_alike(b, for_weight), VALUES(dy, forward_arg(b, 0)));
  give(b, 2, dy);
}

static void gradient_of_layer_norm(backward_pass *b, int dy) {
  gradient_of_norm(b, dy, OP_LAYER_NORM_GRAD, OP_LAYER_NORM_GRAD_WEIGHT);
}

static int64_t labels_of_norm(const shard_site *s, int tensor, int axis) {
  return is_last_axis(s, tensor, axis) ? NO_LABEL : axis;
}

static const attr_spec norm_attrs[] = {NOT_NEGATIVE("eps", 1e-5), {0}};

DEFINE_OP(LAYER_NORM, "layer_norm", 3, 3, 1, .attrs = norm_attrs, .infer = shape_of_norm,
          .gradient = gradient_of_layer_norm, .sharding = {labels_of_norm, NULL, 0});

static void gradient_of_rms_norm(backward_pass *b, int dy) {
  gradient_of_norm(b, dy, OP_RMS_NORM_GRAD, OP_RMS_NORM_GRAD_WEIGHT);
}

DEFINE_OP(RMS_NORM, "rms_norm", 2, 2, 1, .attrs = norm_attrs, .infer = shape_of_norm,
          .gradient = gradient_of_rms_norm, .sharding = {labels_of_norm, NULL, 0});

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

static void shape_of_attention(shape_call *call) {
  check_attention(call, 0);
  call->results[0] = *operand(call, 0);
}

static void gradient_of_attention(backward_pass *b, int dy) {
  const char *names[3];
  int args[4] = {dy};
  for (int i = 0; i < 3; i++) {
    names[i] = gradient_name(b, i);
    args[i + 1] = forward_arg(b, i);
  }
  int first = build_op(b->m, &(op_draft){backward_alike(b, OP_ATTENTION_GRAD), args, 4, names, 3, NULL});
  for (int i = 0; i < 3; i++) give(b, i, first + i);
}

static int64_t labels_of_attention(__attribute__((unused)) const shard_site *s,
                                   __attribute__((unused)) int tensor, int axis) {
  return axis == 1 ? NO_LABEL : axis;
}

static int emit_attention(shard_site *s) {
  int64_t heads = op_int(s->op, "heads");
  if (s->result == 2 && heads % s->line.ranks)
    fail_at(module_context(s->out), op_location(s->source, s->op),
            "attention: its %" PRId64
            " heads do not divide among the %d ranks of --tp; choose a --tp that "
            "divides %" PRId64 ", or take the shard marks off the weights that feed it",
            heads, s->line.ranks, heads);
  op header = s->result == 2 ? op_with(s->out, *s->op, attr_int("heads", heads / s->line.ranks)) : *s->op;
  return build_value(s->out, header, s->args, 3, s->name, NULL);
}

static const attr_spec attention_attrs[] = {
    NEEDED_IN("heads", ATTR_INT, 1, 1e9), OPTIONAL("causal", ATTR_BOOL, 0), {0}};

static double flops_of_attention(const module *m, const op *o) {
  return 4 * (double)type_count(result_type(m, o, 0)) * (double)arg_type(m, o, 1)->dims[1];
}

DEFINE_OP(ATTENTION, "attention", 3, 3, 1, .attrs = attention_attrs, .infer = shape_of_attention,
          .gradient = gradient_of_attention, .sharding = {labels_of_attention, emit_attention, RULE_PADDED},
          .flops = flops_of_attention);

DEFINE_OP(SOFTMAX_GRAD, "softmax_grad", 2, 2, 1, .traits = TRAITS_OF_GRAD, .attrs = softmax_attrs,
          .infer = shape_of_softmax);

static void shape_of_norm_grad_weight(shape_call *call) {
  const type *x = need_type(call, 1, need_float(call, 0, 1));
  call->results[0] = vector_of(x, width_of(x));
}

static void shape_of_norm_grad(shape_call *call) {
  shape_of_norm_grad_weight(call);
  need_type(call, 2, &call->results[0]);
  call->results[0] = *operand(call, 1);
}

DEFINE_OP(LAYER_NORM_GRAD, "layer_norm_grad", 3, 3, 1, .traits = TRAITS_OF_GRAD, .attrs = norm_attrs,
          .infer = shape_of_norm_grad);

DEFINE_OP(LAYER_NORM_GRAD_WEIGHT, "layer_norm_grad_weight", 2, 2, 1, .traits = TRAITS_OF_WEIGHT_GRAD,
          .attrs = norm_attrs, .infer = shape_of_norm_grad_weight);

DEFINE_OP(RMS_NORM_GRAD, "rms_norm_grad", 3, 3, 1, .traits = TRAITS_OF_GRAD, .attrs = norm_attrs,
          .infer = shape_of_norm_grad);

DEFINE_OP(RMS_NORM_GRAD_WEIGHT, "rms_norm_grad_weight", 2, 2, 1, .traits = TRAITS_OF_WEIGHT_GRAD,
          .attrs = norm_attrs, .infer = shape_of_norm_grad_weight);

static void shape_of_attention_grad(shape_call *call) {
  check_attention(call, 1);
  need_type(call, 0, operand(call, 1));
  for (int i = 0; i < 3; i++) call->results[i] = *operand(call, i + 1);
}

DEFINE_OP(ATTENTION_GRAD, "attention_grad", 4, 4, 3, .traits = TRAITS_OF_GRAD, .attrs = attention_attrs,
          .infer = shape_of_attention_grad);
