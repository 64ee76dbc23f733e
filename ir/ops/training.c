/* The loss, and what happens once a step. */

#include <string.h>

#include "ir/ops/rules.h"

static const type tally_type = {.dtype = DTYPE_F64, .rank = 1, .dims = {2}};

static void shape_of_tally(shape_call *call) {
  for (int i = 0; i < call->arg_count; i += 2) need_float(call, i, 0);
  for (int i = 0; i < call->arg_count; i++)
    if (type_count(operand(call, i)) != 1)
      refuse(call, "%s, but must be one number; reduce it with sum or mean", describe_operand(call, i));
  call->results[0] = tally_type;
}

static const type rate_type = {.dtype = DTYPE_F64};

static void shape_of_learning_rate(shape_call *call) {
  const op *o = call->op;
  if (!op_string_is(o, "decay", "none") && op_int(o, "decay_steps") <= op_int(o, "warmup_steps"))
    refuse(call, "with decay, decay_steps must be given, and be above warmup_steps");
  call->results[0] = rate_type;
}

static void check_summed_terms(const shape_call *call) {
  const attr *summed = op_attr(call->op, "summed");
  int terms = (call->arg_count + 1) / 2;
  for (int i = 0; summed && i < summed->count; i++)
    if (summed->items[i].kind != ATTR_INT || summed->items[i].integer < 0 ||
        summed->items[i].integer >= terms)
      refuse(call, "summed lists terms by their numbers, from 0 to %d", terms - 1);
}

const char *optimizer_owning(const char *key) {
  static const char *const owners[][2] = {
      {"momentum", "sgd"}, {"beta1", "adamw"}, {"beta2", "adamw"}, {"eps", "adamw"}};
  for (size_t i = 0; i < sizeof owners / sizeof *owners; i++)
    if (!strcmp(key, owners[i][0])) return owners[i][1];
  return NULL;
}

static void shape_of_minimize(shape_call *call) {
  if (call->arg_count > 1 && call->arg_count % 2)
    refuse(call, "several terms each need a total and a count, but there are %d arguments", call->arg_count);
  shape_of_tally(call);
  check_summed_terms(call);
  shape_of_learning_rate(call);
  for (const attr *a = call->op->attrs; a < call->op->attrs + call->op->attr_count; a++) {
    const char *owner = optimizer_owning(a->key);
    if (owner && !op_string_is(call->op, "optimizer", owner))
      refuse(call, "%s belongs to the optimizer \"%s\"; remove it", a->key, owner);
  }
  if (op_attr(call->op, "clip_norm") && op_float(call->op, "clip_norm") == 0)
    refuse(call, "clip_norm must be above 0; leave it out for no clipping");
}

DEFINE_OP(
    MINIMIZE, "minimize", 1, ANY_COUNT, 0, .traits = TRAIT_OPTIMIZER,
    .attrs = ATTRS({.key = "optimizer", .kind = ATTR_STRING, .required = true, .choices = "sgd|adamw|none"},
                   RATE_ATTRS, ADAM_ATTRS, NOT_NEGATIVE("momentum", 0), NOT_NEGATIVE("weight_decay", 0),
                   NOT_NEGATIVE("clip_norm", 0), OPTIONAL("summed", ATTR_LIST, 0)),
    .infer = shape_of_minimize);

DEFINE_OP(TALLY, "tally", 2, 2, 1, .traits = TRAIT_ACCUMULATES, .infer = shape_of_tally);

static void shape_of_report(shape_call *call) {
  for (int i = 0; i < call->arg_count; i++) need_type(call, i, &tally_type);
}

DEFINE_OP(REPORT, "report", 1, ANY_COUNT, 0, .traits = TRAIT_OPTIMIZER, .infer = shape_of_report);

static void shape_of_square_sum(shape_call *call) {
  need_float(call, 0, 0);
  call->results[0] = (type){.dtype = DTYPE_F64, .rank = 1, .dims = {1}};
}

DEFINE_OP(SQUARE_SUM, "square_sum", 1, 1, 1, .traits = TRAIT_OPTIMIZER, .infer = shape_of_square_sum);

static const type scale_type = {.dtype = DTYPE_F32};

static void shape_of_gradient_scale(shape_call *call) {
  need_type(call, 0, &tally_type);
  call->results[0] = scale_type;
  const attr *order = op_attr(call->op, "order");
  bool clips = call->arg_count == 2;
  if (clips != (order != NULL) || clips != (op_attr(call->op, "clip_norm") != NULL))
    refuse(call, "the squares, clip_norm and order go together");
  if (!order) return;
  need_type(call, 1, &(type){.dtype = DTYPE_F64, .rank = 1, .dims = {order->count}});
  for (int i = 0; i < order->count; i++)
    if (order->items[i].integer < 0 || order->items[i].integer >= order->count)
      refuse(call, "order must hold positions from 0 to %d", order->count - 1);
}

DEFINE_OP(GRADIENT_SCALE, "gradient_scale", 1, 2, 1, .traits = TRAIT_OPTIMIZER,
          .attrs = ATTRS(NOT_NEGATIVE("clip_norm", 0), OPTIONAL("order", ATTR_LIST, 0)),
          .infer = shape_of_gradient_scale);

DEFINE_OP(LEARNING_RATE, "learning_rate", 0, 0, 1, .traits = TRAIT_OPTIMIZER | TRAIT_MADE_AT_USE,
          .attrs = ATTRS(RATE_ATTRS), .infer = shape_of_learning_rate);

static void shape_of_update(shape_call *call) {
  const type *w = need_float(call, 0, 0);
  for (int i = 1; i < call->arg_count; i++)
    need_type(call, i, i == 2 ? &scale_type : i == 3 ? &rate_type : w);
}

DEFINE_OP(SGD, "sgd", 4, 5, 0, .traits = TRAITS_OF_UPDATE,
          .attrs = ATTRS(NOT_NEGATIVE("momentum", 0), NOT_NEGATIVE("weight_decay", 0)),
          .infer = shape_of_update);

DEFINE_OP(ADAMW, "adamw", 6, 6, 0, .traits = TRAITS_OF_UPDATE,
          .attrs = ATTRS(ADAM_ATTRS, NOT_NEGATIVE("weight_decay", 0)), .infer = shape_of_update);

static void shape_of_assign(shape_call *call) { need_type(call, 1, operand(call, 0)); }

DEFINE_OP(ASSIGN, "assign", 2, 2, 0, .traits = TRAITS_OF_UPDATE, .infer = shape_of_assign);
