/* Small compositions of our ops, which the rules share. */
#include "passes/paddle/lowering.h"

int emit_map(lowering *l, op_kind kind, int x) { return emit_op(l, kind, VALUES(x), NO_SETTINGS, NULL); }

int emit_binary(lowering *l, op_kind kind, int a, int b) {
  dtype element = dtype_promote(type_of(l, a)->dtype, type_of(l, b)->dtype);
  a = emit_cast(l, a, element);
  return emit_op(l, kind, VALUES(a, emit_cast(l, b, element)), NO_SETTINGS, NULL);
}

int emit_filled(lowering *l, const type *t, double number) {
  return emit_op(l, OP_CONSTANT, NULL, 0, SETTINGS(attr_float("value", number)), t);
}

int emit_number(lowering *l, dtype element, double number) {
  return emit_filled(l, &(type){.dtype = element}, number);
}

int emit_scaled(lowering *l, int x, double by, double plus) {
  dtype element = type_of(l, x)->dtype;
  if (by != 1 && dtype_is_float(element))
    x = emit_op(l, OP_SCALE, VALUES(x), SETTINGS(attr_float("by", by)), NULL);
  else if (by != 1)
    x = emit_binary(l, OP_MUL, x, emit_number(l, element, by));
  return plus == 0 ? x : emit_binary(l, OP_ADD, x, emit_number(l, element, plus));
}

int emit_cast(lowering *l, int x, dtype element) {
  if (type_of(l, x)->dtype == element) return x;
  return emit_op(l, OP_CAST, VALUES(x), SETTINGS(attr_string("to", dtype_name(element))), NULL);
}

int emit_reshape(lowering *l, int x, const type *shape) {
  if (type_same_shape(type_of(l, x), shape)) return x;
  return emit_op(l, OP_RESHAPE, VALUES(x),
                 SETTINGS(attr_ints(l->out->store, "shape", shape->dims, shape->rank)), NULL);
}

static int change_shape(lowering *l, op_kind kind, int x, const type *shape) {
  type result = *shape;
  result.dtype = type_of(l, x)->dtype;
  return type_same_shape(type_of(l, x), shape) ? x : emit_op(l, kind, VALUES(x), NO_SETTINGS, &result);
}

int emit_broadcast(lowering *l, int x, const type *shape) { return change_shape(l, OP_BROADCAST, x, shape); }
int emit_sum_to(lowering *l, int x, const type *shape) { return change_shape(l, OP_SUM_TO, x, shape); }

int emit_slice(lowering *l, int x, int axis, int64_t start, int64_t end) {
  return emit_op(l, OP_SLICE, VALUES(x),
                 SETTINGS(attr_int("axis", axis), attr_int("start", start), attr_int("end", end)), NULL);
}

int emit_concat(lowering *l, const int *parts, int count, int axis) {
  return emit_op(l, OP_CONCAT, parts, count, SETTINGS(attr_int("axis", axis)), NULL);
}

int emit_positions(lowering *l, int64_t count) {
  return emit_op(l, OP_IOTA, NULL, 0, NO_SETTINGS, &(type){.dtype = DTYPE_I64, .rank = 1, .dims = {count}});
}

int emit_where_positive(lowering *l, int signal, int x) {
  int zero = emit_number(l, type_of(l, signal)->dtype, 0);
  int holds = emit_op(l, OP_COMPARE, VALUES(signal, zero), SETTINGS(attr_string("relation", "gt")), NULL);
  return emit_op(l, OP_WHERE, VALUES(holds, x, emit_number(l, type_of(l, x)->dtype, 0)), NO_SETTINGS, NULL);
}

int emit_nonzero(lowering *l, int x) { return emit_cast(l, emit_cast(l, x, DTYPE_BOOL), DTYPE_F32); }
