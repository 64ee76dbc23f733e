/* Functions of single floats. */
#include <math.h>

#include "ir/ops/rules.h"

static void gradient_of_relu(backward_pass *b, int dy) { from_result(b, OP_RELU_GRAD, dy); }

DEFINE_OP(RELU, "relu", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_relu,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void from_input(backward_pass *b, op_kind kind, int dy) {
  give_op(b, 0, backward_alike(b, kind), VALUES(dy, forward_arg(b, 0)));
}

static void gradient_of_silu(backward_pass *b, int dy) { from_input(b, OP_SILU_GRAD, dy); }

DEFINE_OP(SILU, "silu", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_silu,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void gradient_of_tanh(backward_pass *b, int dy) { from_result(b, OP_TANH_GRAD, dy); }

DEFINE_OP(TANH, "tanh", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_tanh,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void gradient_of_gelu(backward_pass *b, int dy) { from_input(b, OP_GELU_GRAD, dy); }

static const attr_spec gelu_attrs[] = {CHOICE("approximate", "none|tanh"), {0}};

DEFINE_OP(GELU, "gelu", 1, 1, 1, .attrs = gelu_attrs, .infer = shape_of_float_map,
          .gradient = gradient_of_gelu, .sharding = {labels_of_elementwise, NULL, RULE_PADDED},
          .kernel = PORTABLE_FORMULA);

static void give_times(backward_pass *b, int dy, int slope) {
  give_op(b, 0, backward_op(b, OP_MUL), VALUES(dy, slope));
}

/* 1 - y would cancel where y is near 1, and sigmoid(-x) does not. */
static void gradient_of_sigmoid(backward_pass *b, int dy) {
  int rest = gradient_step(b, 0, backward_op(b, OP_SIGMOID), VALUES(scaled(b, 0, forward_arg(b, 0), -1)));
  give_times(b, dy, gradient_step(b, 0, backward_op(b, OP_MUL), VALUES(b->forward.first_result, rest)));
}

DEFINE_OP(SIGMOID, "sigmoid", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_sigmoid,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void gradient_of_exp(backward_pass *b, int dy) { give_times(b, dy, b->forward.first_result); }

DEFINE_OP(EXP, "exp", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_exp,
          .sharding = {labels_of_elementwise, NULL, 0}, .kernel = PORTABLE_FORMULA);

static void gradient_of_log(backward_pass *b, int dy) {
  give_op(b, 0, backward_op(b, OP_DIV), VALUES(dy, forward_arg(b, 0)));
}

DEFINE_OP(LOG, "log", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_log,
          .sharding = {labels_of_elementwise, NULL, 0}, .kernel = PORTABLE_FORMULA);

static void gradient_of_erf(backward_pass *b, int dy) {
  int square = gradient_step(b, 0, backward_op(b, OP_MUL), VALUES(forward_arg(b, 0), forward_arg(b, 0)));
  int bell = gradient_step(b, 0, backward_op(b, OP_EXP), VALUES(scaled(b, 0, square, -1)));
  give_times(b, dy, scaled(b, 0, bell, M_2_SQRTPI));
}

DEFINE_OP(ERF, "erf", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_erf,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void gradient_of_pow(backward_pass *b, int dy) {
  double exponent = op_float(&b->forward, "exponent");
  attr lower = attr_float("exponent", exponent == 0 ? 0 : exponent - 1);
  give_times(
      b, dy,
      scaled(b, 0,
             gradient_step(b, 0, op_with(b->m, backward_op(b, OP_POW), lower), VALUES(forward_arg(b, 0))),
             exponent));
}

DEFINE_OP(POW, "pow", 1, 1, 1, .attrs = ATTRS(NEEDED("exponent", ATTR_FLOAT)), .infer = shape_of_float_map,
          .gradient = gradient_of_pow, .sharding = {labels_of_elementwise, NULL, 0},
          .kernel = PORTABLE_FORMULA);

DEFINE_OP(SQRT, "sqrt", 1, 1, 1, .infer = shape_of_float_map, .kernel = PORTABLE_FORMULA);

DEFINE_OP(RELU_GRAD, "relu_grad", 2, 2, 1, .traits = TRAITS_OF_GRAD, .infer = shape_of_float_map,
          .kernel = PORTABLE_FORMULA);

DEFINE_OP(SILU_GRAD, "silu_grad", 2, 2, 1, .traits = TRAITS_OF_GRAD, .infer = shape_of_float_map,
          .kernel = PORTABLE_FORMULA);

DEFINE_OP(TANH_GRAD, "tanh_grad", 2, 2, 1, .traits = TRAITS_OF_GRAD, .infer = shape_of_float_map,
          .kernel = PORTABLE_FORMULA);

DEFINE_OP(GELU_GRAD, "gelu_grad", 2, 2, 1, .traits = TRAITS_OF_GRAD, .attrs = gelu_attrs,
          .infer = shape_of_float_map, .kernel = PORTABLE_FORMULA);

/* The same mask, on the gradient. */
static void gradient_of_dropout(backward_pass *b, int dy) {
  give_op(b, 0, with_stream_of(b->m, backward_alike(b, OP_DROPOUT), b->m, &b->forward), VALUES(dy));
}

/* The mask goes by an element's index in the whole tensor, so each rank draws that mask and takes its part.
 */
static int emit_dropout(shard_site *s) {
  const type *whole = site_type(s, THE_RESULT);
  op draw = with_stream_of(s->out, *s->op, s->source, s->op);
  int mask = build_value(s->out, op_with(s->out, op_like(OP_CONSTANT, s->op), attr_int("value", 1)), NULL, 0,
                         step_name(s, "ones"), whole);
  mask = build_value(s->out, draw, VALUES(mask), step_name(s, "mask"), NULL);
  mask = add_redistribute(s->out, s->op, s->line, mask, whole, SPREAD_WHOLE, s->result,
                          step_name(s, "own_mask"));
  return build_value(s->out, op_like(OP_MUL, s->op), VALUES(s->args[0], mask), s->name, NULL);
}

DEFINE_OP(DROPOUT, "dropout", 1, 1, 1,
          .attrs = ATTRS(NEEDED_IN("p", ATTR_FLOAT, 0, 1), OPTIONAL("key", ATTR_STRING, 0)),
          .infer = shape_of_float_map, .gradient = gradient_of_dropout,
          .sharding = {labels_of_elementwise, emit_dropout, RULE_PADDED | RULE_SIZED});

static void gradient_of_sin(backward_pass *b, int dy) {
  give_times(b, dy, gradient_step(b, 0, backward_op(b, OP_COS), VALUES(forward_arg(b, 0))));
}

DEFINE_OP(SIN, "sin", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_sin,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void gradient_of_cos(backward_pass *b, int dy) {
  give_times(b, dy, scaled(b, 0, gradient_step(b, 0, backward_op(b, OP_SIN), VALUES(forward_arg(b, 0))), -1));
}

DEFINE_OP(COS, "cos", 1, 1, 1, .infer = shape_of_float_map, .gradient = gradient_of_cos,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);
