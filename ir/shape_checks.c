#include "ir/shape_checks.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void refuse(const shape_call *call, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *cause = arena_vformat(call->m->store, format, arguments);
  va_end(arguments);
  fail_at(module_context(call->m), op_location(call->m, call->op), "%s: %s", call->op->name, cause);
}

const char *describe_operand(const shape_call *call, int i) {
  arena *a = call->m->store;
  return arena_format(a, "%%%s is %s", call->m->values[call->args[i]].name,
                      describe_type(a, value_type(call->m, call->args[i])));
}

const type *need_float(const shape_call *call, int i, int least_rank) {
  const type *t = operand(call, i);
  if (!dtype_is_float(t->dtype))
    refuse(call, "%s, but must hold floats; cast it first", describe_operand(call, i));
  if (t->rank < least_rank)
    refuse(call, "%s, but needs %d or more axes", describe_operand(call, i), least_rank);
  return t;
}

const type *need_type(const shape_call *call, int i, const type *wanted) {
  if (!type_equal(operand(call, i), wanted))
    refuse(call, "%s, but must be %s", describe_operand(call, i), describe_type(call->m->store, wanted));
  return operand(call, i);
}

int need_axis(const shape_call *call, int64_t axis, const type *x) {
  if (axis < -x->rank || axis >= x->rank)
    refuse(call, "%s has no axis %" PRId64, describe_type(call->m->store, x), axis);
  return (int)(axis < 0 ? axis + x->rank : axis);
}
