/* Routing tokens to experts and back. */
#include <inttypes.h>

#include "ir/ops/routing.h"
#include "ir/ops/rules.h"

static type with_last(const type *t, dtype element, int64_t size) {
  type changed = *t;
  changed.dtype = element;
  changed.dims[t->rank - 1] = size;
  return changed;
}

static int64_t last_of(const type *t) { return t->dims[t->rank - 1]; }

static void shape_of_route(shape_call *call) {
  const type *scores = need_float(call, 0, 1);
  int64_t choices = op_int(call->op, "top_k");
  if (choices > last_of(scores) || last_of(scores) > INT32_MAX)
    refuse(call, "top_k is %" PRId64 ", but %s, whose last axis counts the experts", choices,
           describe_operand(call, 0));
  call->results[0] = with_last(scores, scores->dtype, choices);
  call->results[1] = with_last(scores, DTYPE_I64, choices);
}

static void gradient_of_route(backward_pass *b, int dy) {
  give_op(b, 0, op_with(b->m, backward_op(b, OP_ROUTE_GRAD), *op_attr(&b->forward, "capacity")),
          VALUES(dy, b->forward.first_result + 1));
}

DEFINE_OP(ROUTE, "route", 1, 1, 2, .attrs = ATTRS(RANGED("top_k", ATTR_INT, 1, 1, 64), CAPACITY_ATTR),
          .infer = shape_of_route, .gradient = gradient_of_route);

/* Checks the slots, in argument 1, and any gates after them. Returns the type of their tokens. */
static type need_slots(const shape_call *call, int gates) {
  const type *slots = operand(call, 1), *x = need_float(call, 0, 1);
  if (slots->dtype != DTYPE_I64 || !slots->rank)
    refuse(call, "%s, but must be the slots that route gives as its second result",
           describe_operand(call, 1));
  type weights = with_last(slots, x->dtype, last_of(slots));
  if (gates < call->arg_count) need_type(call, gates, &weights);
  return with_last(slots, x->dtype, last_of(x));
}

/* A sub-program may have only taken the slots, and then the whole program has been checked. */
static void check_routing(const shape_call *call, const type *buffer) {
  const op *route = value_op(call->m, call->args[1]);
  if (route->kind != OP_ROUTE) return;
  int64_t experts = last_of(arg_type(call->m, route, 0)), capacity = op_int(route, "capacity");
  if (buffer->dims[0] != experts || buffer->dims[1] != capacity)
    refuse(call,
           "it has %" PRId64 " experts of capacity %" PRId64 ", but the route on line %d has %" PRId64
           " of capacity %" PRId64,
           buffer->dims[0], buffer->dims[1], route->line, experts, capacity);
}

static void shape_of_dispatch(shape_call *call) {
  type tokens = need_slots(call, 2);
  need_type(call, 0, &tokens);
  call->results[0] =
      (type){.dtype = tokens.dtype,
             .rank = 3,
             .dims = {op_int(call->op, "experts"), op_int(call->op, "capacity"), last_of(&tokens)}};
  check_routing(call, &call->results[0]);
}

/* Dispatch and combine are each other's transposes, with the same slots and gates. */
static void give_transposed(backward_pass *b, op header, int dy, int buffer, int tokens) {
  int slots = forward_arg(b, 1), args[] = {dy, slots, forward_arg(b, b->forward.arg_count - 1)};
  give_op(b, 0, header, args, b->forward.arg_count);
  give_op(b, 2, backward_op(b, OP_COMBINE_GRAD_GATES), VALUES(buffer, slots, tokens));
}

static void gradient_of_dispatch(backward_pass *b, int dy) {
  give_transposed(b, backward_op(b, OP_COMBINE), dy, dy, forward_arg(b, 0));
}

DEFINE_OP(DISPATCH, "dispatch", 2, 3, 1,
          .attrs = ATTRS(NEEDED_IN("experts", ATTR_INT, 1, 1e9), CAPACITY_ATTR), .infer = shape_of_dispatch,
          .gradient = gradient_of_dispatch);

static const type *need_buffer(const shape_call *call, int i) {
  if (need_float(call, i, 0)->rank != 3)
    refuse(call, "%s, but must be [experts, capacity, width]", describe_operand(call, i));
  return operand(call, i);
}

static void shape_of_combine(shape_call *call) {
  call->results[0] = need_slots(call, 2);
  check_routing(call, need_buffer(call, 0));
}

static void gradient_of_combine(backward_pass *b, int dy) {
  op header = op_with(b->m, backward_op(b, OP_DISPATCH), attr_int("experts", forward_type(b, 0)->dims[0]));
  give_transposed(b, op_with(b->m, header, attr_int("capacity", forward_type(b, 0)->dims[1])), dy,
                  forward_arg(b, 0), dy);
}

DEFINE_OP(COMBINE, "combine", 2, 3, 1, .infer = shape_of_combine, .gradient = gradient_of_combine);

static void shape_of_route_grad(shape_call *call) {
  const type *scores = call->given[0];
  need_slots(call, 0);
  type expected = with_last(operand(call, 0), operand(call, 0)->dtype, scores->rank ? last_of(scores) : 0);
  if (!type_equal(&expected, scores) || last_of(scores) > INT32_MAX)
    refuse(call, "%s, so the scores cannot be %s", describe_operand(call, 0),
           describe_type(call->m->store, scores));
}

DEFINE_OP(ROUTE_GRAD, "route_grad", 2, 2, 1, .traits = TRAITS_OF_GRAD | TRAIT_TYPED,
          .attrs = ATTRS(CAPACITY_ATTR), .infer = shape_of_route_grad);

static void shape_of_combine_grad_gates(shape_call *call) {
  type tokens = need_slots(call, call->arg_count);
  need_buffer(call, 0);
  need_type(call, 2, &tokens);
  call->results[0] = with_last(&tokens, tokens.dtype, last_of(operand(call, 1)));
}

DEFINE_OP(COMBINE_GRAD_GATES, "combine_grad_gates", 3, 3, 1, .traits = TRAITS_OF_GRAD,
          .infer = shape_of_combine_grad_gates);
