#include "ir/ops/routing.h"

routing_geometry routing_geometry_of(const module *m, const op *o) {
  const type *slots = o->kind == OP_ROUTE ? result_type(m, o, 1) : arg_type(m, o, 1);
  const type *t =
      o->kind == OP_ROUTE_GRAD || o->kind == OP_DISPATCH ? result_type(m, o, 0) : arg_type(m, o, 0);
  int64_t tokens = type_extent(slots, 0, slots->rank - 1), choices = slots->dims[slots->rank - 1];
  if (o->kind == OP_ROUTE || o->kind == OP_ROUTE_GRAD)
    return (routing_geometry){tokens, choices, t->dims[t->rank - 1], op_int(o, "capacity"), 0};
  return (routing_geometry){tokens, choices, t->dims[0], t->dims[1], t->dims[2]};
}
