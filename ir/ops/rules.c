#include "ir/ops/rules.h"

#include <inttypes.h>

int64_t width_of(const type *t) { return t->dims[t->rank - 1]; }

type vector_of(const type *t, int64_t length) {
  return (type){.dtype = t->dtype, .rank = 1, .dims = {length}};
}

void shape_of_copy(shape_call *call) { call->results[0] = *operand(call, 0); }

void shape_of_float_map(shape_call *call) {
  call->results[0] = *need_float(call, 0, 0);
  for (int i = 1; i < call->arg_count; i++) need_type(call, i, &call->results[0]);
}

void shape_of_reshape(shape_call *call) {
  const attr *shape = op_attr(call->op, "shape");
  if (shape->count > MAX_RANK) refuse(call, "a tensor may have at most %d axes", MAX_RANK);
  type *result = &call->results[0];
  *result = (type){.dtype = operand(call, 0)->dtype, .rank = shape->count};
  int open = -1;
  for (int i = 0; i < shape->count; i++) {
    int64_t size = shape->items[i].integer;
    if (size < -1 || (size == -1 && open >= 0))
      refuse(call, "shape may hold one -1, and no other negative size");
    if (size == -1) open = i;
    result->dims[i] = size == -1 ? 1 : size;
  }
  int64_t count = type_count(operand(call, 0)), known = type_count(result);
  if (open >= 0 && known > 0) result->dims[open] = count / known;
  if (type_count(result) != count || (open >= 0 && known <= 0))
    refuse(call, "%s, and its %" PRId64 " elements do not fill that shape", describe_operand(call, 0), count);
}

unsigned need_axes(const shape_call *call, const attr *axes, const type *x) {
  unsigned seen = 0;
  for (int i = 0; i < axes->count; i++) {
    int axis = need_axis(call, axes->items[i].integer, x);
    if (seen & (1U << axis)) refuse(call, "%s names axis %d twice", axes->key, axis);
    seen |= 1U << axis;
  }
  return seen;
}

void need_broadcast(const shape_call *call, const type *small, const type *large) {
  type joined;
  if (!type_broadcast(small, large, &joined) || !type_equal(&joined, large))
    refuse(call, "%s does not broadcast to %s", describe_type(call->m->store, small),
           describe_type(call->m->store, large));
}

op backward_op(const backward_pass *b, op_kind kind) { return op_like(kind, &b->forward); }

op backward_alike(const backward_pass *b, op_kind kind) {
  op header = backward_op(b, kind);
  header.attrs = b->forward.attrs;
  header.attr_count = b->forward.attr_count;
  return header;
}

const type *forward_type(const backward_pass *b, int i) { return value_type(b->m, forward_arg(b, i)); }

int gradient_step(backward_pass *b, int i, op header, const int *args, int arg_count) {
  return build_value(b->m, header, args, arg_count, gradient_name(b, i), NULL);
}

int scaled(backward_pass *b, int i, int v, double by) {
  return gradient_step(b, i, op_with(b->m, backward_op(b, OP_SCALE), attr_float("by", by)), VALUES(v));
}

int reshaped(backward_pass *b, int i, int v, const type *shape) {
  if (type_same_shape(value_type(b->m, v), shape)) return v;
  attr dims = attr_ints(b->m->store, "shape", shape->dims, shape->rank);
  return gradient_step(b, i, op_with(b->m, backward_op(b, OP_RESHAPE), dims), VALUES(v));
}

void gradient_of_add(backward_pass *b, int dy) {
  give(b, 0, dy);
  give(b, 1, dy);
}

void from_result(backward_pass *b, op_kind kind, int dy) {
  give_op(b, 0, backward_alike(b, kind), VALUES(dy, b->forward.first_result));
}

void gradient_of_reshape(backward_pass *b, int dy) { give(b, 0, reshaped(b, 0, dy, forward_type(b, 0))); }

bool is_last_axis(const shard_site *s, int tensor, int axis) {
  return axis == site_type(s, tensor)->rank - 1;
}

int64_t labels_of_elementwise(const shard_site *s, int tensor, int axis) {
  return site_type(s, tensor)->dims[axis] == 1 ? NO_LABEL : site_type(s, tensor)->rank - axis;
}

int64_t labels_but_its_axis(const shard_site *s, int tensor, int axis) {
  return axis == op_axis(s->op, site_type(s, tensor)) ? NO_LABEL : axis;
}

const char *step_name(const shard_site *s, const char *step) {
  return arena_format(s->out->store, "%s@%s", s->source->values[s->op->first_result].name, step);
}

const attr_spec short_shard_attrs[] = {
    LINE_ATTRS, AXIS_ATTR("axis"), NEEDED_IN("size", ATTR_INT, 0, 1e15), {0}};

int add_own_numbers(const shard_site *s, int64_t count) {
  type all = {.dtype = DTYPE_I64, .rank = 1, .dims = {count}};
  int numbers = build_value(s->out, op_like(OP_IOTA, s->op), NULL, 0, step_name(s, "numbers"), &all);
  return add_redistribute(s->out, s->op, s->line, numbers, &all, SPREAD_WHOLE, 0,
                          step_name(s, "own_numbers"));
}

op with_stream_of(const module *m, op header, const module *from, const op *drawing) {
  return op_attr(drawing, "key")
             ? header
             : op_with(m, header, attr_string("key", from->values[drawing->first_result].name));
}

const type *need_ids(const shape_call *call, int i) {
  const type *ids = operand(call, i);
  if (dtype_is_float(ids->dtype) || ids->dtype == DTYPE_BOOL)
    refuse(call, "%s, but must hold integers", describe_operand(call, i));
  return ids;
}
