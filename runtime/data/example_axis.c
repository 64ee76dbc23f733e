/* Follows the axis along which a value has its examples, from the inputs to the outputs. */
#include "runtime/data/single_pass.h"

enum { NO_AXIS = -1 };

static int from_start(int64_t axis, int rank) { return (int)(axis < 0 ? axis + rank : axis); }

static int after_reduction(const op *o, int rank, int axis) {
  const attr *axes = op_attr(o, "axes");
  int left = axis;
  for (int i = 0; axes && i < axes->count; i++) {
    int reduced = from_start(axes->items[i].integer, rank);
    if (reduced == axis) return NO_AXIS;
    left -= reduced < axis && !op_bool(o, "keep");
  }
  return axes ? left : NO_AXIS;
}

static int after_reshape(const type *from, const type *to, int axis) {
  for (int i = to->rank - 1; i >= 0; i--)
    if (type_extent(to, 0, i) == type_extent(from, 0, axis)) return i;
  return NO_AXIS;
}

static int after_product(const op *o, int arg, int rank, int axis) {
  if (axis < rank - 2) return axis;
  bool transposed = o->kind == OP_LINEAR ? arg == 1 : op_bool(o, arg ? "transpose_b" : "transpose_a");
  bool is_summed = (axis == rank - 1) == ((arg == 0) != transposed);
  return is_summed ? NO_AXIS : rank - 2 + (arg > 0);
}

/* Where `axis` of argument `arg` is in the result. */
static int follow(const module *m, const op *o, int arg, int axis) {
  const type *from = arg_type(m, o, arg), *to = result_type(m, o, 0);
  int added = to->rank - from->rank;
  switch (o->kind) {
    case OP_SUM:
    case OP_MEAN: return after_reduction(o, from->rank, axis);
    case OP_RESHAPE:
    case OP_DIST_RESHAPE: return after_reshape(from, to, axis);
    case OP_SLICE:
    case OP_CONCAT: return to->dims[axis] == from->dims[axis] ? axis : NO_AXIS;
    case OP_LINEAR:
    case OP_MATMUL: axis = after_product(o, arg, from->rank, axis); break;
    case OP_TRANSPOSE:
      for (int i = 0; i < to->rank; i++)
        if (from_start(op_attr(o, "perm")->items[i].integer, to->rank) == axis) return i;
      return NO_AXIS;
    case OP_EMBEDDING: return arg == 1 ? axis : NO_AXIS;
    case OP_DISPATCH: return NO_AXIS;
    case OP_COMBINE:
    case OP_OPAQUE: return axis;
    default: break;
  }
  return axis == NO_AXIS ? NO_AXIS : axis + added;
}

const bool *find_rows_by_example(arena *a, const single_pass *p, const module *m,
                                 const held_tensors *inputs) {
  int *axes = arena_ints(a, (size_t)m->value_count, NO_AXIS);
  bool *by_example = arena_alloc(a, (size_t)m->value_count, sizeof *by_example);
  for (int v = 0; v < m->value_count; v++) {
    const op *o = value_op(m, v);
    const type *t = value_type(m, v);
    int input = o->kind == OP_INPUT ? name_map_get(&inputs->by_name, m->values[v].name) : -1;
    int axis = input >= 0 && p->moves[input] ? 0 : NO_AXIS;
    for (int i = 0; i < o->arg_count && axis < 0; i++)
      if (axes[op_args(m, o)[i]] != NO_AXIS) axis = follow(m, o, i, axes[op_args(m, o)[i]]);
    if (axis >= 0 && axis < t->rank && t->dims[axis] % p->per_batch == 0) axes[v] = axis;
    by_example[v] = axes[v] == 0;
  }
  return by_example;
}
