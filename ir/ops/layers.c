/* Softmax, norms and the gated activation. */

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

static void gradient_of_swiglu(backward_pass *b, int dy) {
  give_results(b, 2, backward_op(b, OP_SWIGLU_GRAD), VALUES(dy, forward_arg(b, 0), forward_arg(b, 1)));
}

DEFINE_OP(SWIGLU, "swiglu", 2, 2, 1, .infer = shape_of_float_map, .gradient = gradient_of_swiglu,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void shape_of_swiglu_grad(shape_call *call) {
  shape_of_float_map(call);
  call->results[1] = call->results[0];
}

DEFINE_OP(SWIGLU_GRAD, "swiglu_grad", 3, 3, 2, .traits = TRAITS_OF_GRAD, .infer = shape_of_swiglu_grad);
