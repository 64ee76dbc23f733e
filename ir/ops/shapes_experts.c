/* Shape rules of routing tokens to experts. A slot is expert * capacity + place, or -1 for a dropped token.
 */
#include <inttypes.h>

#include "ir/ops/shape_rules.h"

static type with_last(const type *t, dtype element, int64_t size) {
  type changed = *t;
  changed.dtype = element;
  changed.dims[t->rank - 1] = size;
  return changed;
}

static int64_t last_of(const type *t) { return t->dims[t->rank - 1]; }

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

static const type *need_buffer(const shape_call *call, int i) {
  if (need_float(call, i, 0)->rank != 3)
    refuse(call, "%s, but must be [experts, capacity, width]", describe_operand(call, i));
  return operand(call, i);
}

void shape_of_route(shape_call *call) {
  const type *scores = need_float(call, 0, 1);
  int64_t choices = op_int(call->op, "top_k");
  if (choices > last_of(scores) || last_of(scores) > INT32_MAX)
    refuse(call, "top_k is %" PRId64 ", but %s, whose last axis counts the experts", choices,
           describe_operand(call, 0));
  call->results[0] = with_last(scores, scores->dtype, choices);
  call->results[1] = with_last(scores, DTYPE_I64, choices);
}

void shape_of_route_grad(shape_call *call) {
  const type *scores = call->given[0];
  need_slots(call, 0);
  type expected = with_last(operand(call, 0), operand(call, 0)->dtype, scores->rank ? last_of(scores) : 0);
  if (!type_equal(&expected, scores) || last_of(scores) > INT32_MAX)
    refuse(call, "%s, so the scores cannot be %s", describe_operand(call, 0),
           describe_type(call->m->store, scores));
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

void shape_of_dispatch(shape_call *call) {
  type tokens = need_slots(call, 2);
  need_type(call, 0, &tokens);
  call->results[0] =
      (type){.dtype = tokens.dtype,
             .rank = 3,
             .dims = {op_int(call->op, "experts"), op_int(call->op, "capacity"), last_of(&tokens)}};
  check_routing(call, &call->results[0]);
}

void shape_of_combine(shape_call *call) {
  call->results[0] = need_slots(call, 2);
  check_routing(call, need_buffer(call, 0));
}

void shape_of_combine_grad_gates(shape_call *call) {
  type tokens = need_slots(call, call->arg_count);
  need_buffer(call, 0);
  need_type(call, 2, &tokens);
  call->results[0] = with_last(&tokens, tokens.dtype, last_of(operand(call, 1)));
}
