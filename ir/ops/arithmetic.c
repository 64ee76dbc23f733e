/* Element-wise ops on operands that broadcast. */
#include <string.h>

#include "ir/ops/rules.h"

static void shape_of_binary(shape_call *call) {
  const type *a = operand(call, 0), *b = operand(call, 1);
  if (!type_broadcast(a, b, &call->results[0]))
    refuse(call, "%s and %s, which do not broadcast together", describe_operand(call, 0),
           describe_operand(call, 1));
  call->results[0].dtype = dtype_promote(a->dtype, b->dtype);
}

DEFINE_OP(ADD, "add", 2, 2, 1, .traits = TRAIT_PROMOTES, .infer = shape_of_binary,
          .gradient = gradient_of_add,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED | RULE_ADDITIVE});

static void shape_of_difference(shape_call *call) {
  shape_of_binary(call);
  if (call->results[0].dtype == DTYPE_BOOL) refuse(call, "booleans cannot be subtracted; cast them first");
}

static void gradient_of_sub(backward_pass *b, int dy) {
  give(b, 0, dy);
  if (wants_gradient(b, 1)) give(b, 1, scaled(b, 1, dy, -1));
}

DEFINE_OP(SUB, "sub", 2, 2, 1, .traits = TRAIT_PROMOTES, .infer = shape_of_difference,
          .gradient = gradient_of_sub,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED | RULE_ADDITIVE});

static void gradient_of_mul(backward_pass *b, int dy) {
  for (int i = 0; i < 2; i++)
    if (type_same_shape(forward_type(b, i), value_type(b->m, dy)))
      give_op(b, i, backward_op(b, OP_MUL), VALUES(dy, forward_arg(b, 1 - i)));
    else if (wants_gradient(b, i))
      give(b, i, gradient_step(b, i, backward_op(b, OP_MUL), VALUES(dy, forward_arg(b, 1 - i))));
}

DEFINE_OP(MUL, "mul", 2, 2, 1, .traits = TRAIT_PROMOTES, .infer = shape_of_binary,
          .gradient = gradient_of_mul, .sharding = {labels_of_elementwise, NULL, RULE_PADDED});

static void shape_of_quotient(shape_call *call) {
  shape_of_binary(call);
  if (!dtype_is_float(call->results[0].dtype)) call->results[0].dtype = DTYPE_F32;
}

static void gradient_of_div(backward_pass *b, int dy) {
  int quotient = gradient_step(b, 0, backward_op(b, OP_DIV), VALUES(dy, forward_arg(b, 1)));
  give(b, 0, quotient);
  if (!wants_gradient(b, 1)) return;
  give(b, 1,
       scaled(b, 1, gradient_step(b, 1, backward_op(b, OP_MUL), VALUES(quotient, b->forward.first_result)),
              -1));
}

DEFINE_OP(DIV, "div", 2, 2, 1, .traits = TRAIT_PROMOTES, .infer = shape_of_quotient,
          .gradient = gradient_of_div, .sharding = {labels_of_elementwise, NULL, 0});

static void shape_of_scale(shape_call *call) {
  shape_of_copy(call);
  if (!dtype_is_float(call->results[0].dtype)) call->results[0].dtype = DTYPE_F32;
}

static void gradient_of_scale(backward_pass *b, int dy) {
  give_op(b, 0, backward_alike(b, OP_SCALE), VALUES(dy));
}

DEFINE_OP(SCALE, "scale", 1, 1, 1, .traits = TRAIT_PROMOTES, .attrs = ATTRS(NEEDED("by", ATTR_FLOAT)),
          .infer = shape_of_scale, .gradient = gradient_of_scale,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED}, .kernel = PORTABLE_FORMULA);

static void shape_of_compare(shape_call *call) {
  shape_of_binary(call);
  if (operand(call, 0)->dtype != operand(call, 1)->dtype)
    refuse(call, "%s and %s; cast one to the other's element type", describe_operand(call, 0),
           describe_operand(call, 1));
  call->results[0].dtype = DTYPE_BOOL;
}

DEFINE_OP(COMPARE, "compare", 2, 2, 1, .attrs = ATTRS(CHOICE("relation", "eq|ne|lt|le|gt|ge")),
          .infer = shape_of_compare, .sharding = {labels_of_elementwise, NULL, 0},
          .kernel = PORTABLE_BY_ELEMENT);

static void shape_of_masked_fill(shape_call *call) {
  need_float(call, 0, 0);
  if (operand(call, 1)->dtype != DTYPE_BOOL)
    refuse(call, "%s, but a mask must be bool", describe_operand(call, 1));
  shape_of_binary(call);
}

static void gradient_of_masked_fill(backward_pass *b, int dy) {
  give(b, 0,
       gradient_step(b, 0, op_with(b->m, backward_op(b, OP_MASKED_FILL), attr_int("value", 0)),
                     VALUES(dy, forward_arg(b, 1))));
}

DEFINE_OP(MASKED_FILL, "masked_fill", 2, 2, 1, .attrs = ATTRS(NEEDED("value", ATTR_FLOAT)),
          .infer = shape_of_masked_fill, .gradient = gradient_of_masked_fill,
          .sharding = {labels_of_elementwise, NULL, 0}, .kernel = PORTABLE_BY_ELEMENT);

static void shape_of_cast(shape_call *call) {
  const char *to = op_string(call->op, "to");
  shape_of_copy(call);
  call->results[0].dtype = dtype_named(to, strlen(to));
  if (call->results[0].dtype == DTYPE_OTHER)
    refuse(call, "there is no type \"%.100s\"; use f32, f64, f16, bf16, i64, i32, i8, u8 or bool", to);
}

static void gradient_of_cast(backward_pass *b, int dy) {
  give_op(b, 0,
          op_with(b->m, backward_op(b, OP_CAST), attr_string("to", dtype_name(forward_type(b, 0)->dtype))),
          VALUES(dy));
}

DEFINE_OP(CAST, "cast", 1, 1, 1, .attrs = ATTRS(NEEDED("to", ATTR_STRING)), .infer = shape_of_cast,
          .gradient = gradient_of_cast, .sharding = {labels_of_elementwise, NULL, RULE_PADDED});
