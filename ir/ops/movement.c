/* Ops that move elements. */
#include <inttypes.h>

#include "ir/ops/rules.h"

/* Two axes that have as many elements before them are cut at the same places. */
static int64_t labels_of_reshape(const shard_site *s, int tensor, int axis) {
  const type *t = site_type(s, tensor);
  return t->dims[axis] % s->line.ranks || !type_count(t) ? NO_LABEL : type_extent(t, 0, axis);
}

static int emit_reshape(shard_site *s) {
  type local = local_type(site_type(s, THE_RESULT), s->result, s->line.ranks);
  op header = op_with(s->out, *s->op, attr_ints(s->out->store, "shape", local.dims, local.rank));
  return build_value(s->out, header, s->args, 1, s->name, NULL);
}

DEFINE_OP(RESHAPE, "reshape", 1, 1, 1, .traits = TRAIT_MOVES, .attrs = ATTRS(NEEDED("shape", ATTR_LIST)),
          .infer = shape_of_reshape, .gradient = gradient_of_reshape,
          .sharding = {labels_of_reshape, emit_reshape, RULE_SIZED});

static void shape_of_transpose(shape_call *call) {
  const type *x = operand(call, 0);
  if (need_axes(call, op_attr(call->op, "perm"), x) != (1U << x->rank) - 1)
    refuse(call, "%s, and perm must name each of its axes", describe_operand(call, 0));
  call->results[0] = *x;
  for (int i = 0; i < x->rank; i++) call->results[0].dims[i] = x->dims[transpose_source_axis(call->op, i)];
}

static void gradient_of_transpose(backward_pass *b, int dy) {
  int rank = forward_type(b, 0)->rank;
  int64_t inverse[MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) inverse[transpose_source_axis(&b->forward, i)] = i;
  give_op(b, 0, op_with(b->m, backward_op(b, OP_TRANSPOSE), attr_ints(b->m->store, "perm", inverse, rank)),
          VALUES(dy));
}

static int64_t labels_of_transpose(const shard_site *s, int tensor, int axis) {
  return tensor == THE_RESULT ? transpose_source_axis(s->op, axis) : axis;
}

DEFINE_OP(TRANSPOSE, "transpose", 1, 1, 1, .traits = TRAIT_MOVES, .attrs = ATTRS(NEEDED("perm", ATTR_LIST)),
          .infer = shape_of_transpose, .gradient = gradient_of_transpose,
          .sharding = {labels_of_transpose, NULL, RULE_PADDED});

static void shape_of_slice(shape_call *call) {
  const type *x = operand(call, 0);
  int axis = need_axis(call, op_int(call->op, "axis"), x);
  int64_t length = slice_end(call->op, x) - slice_start(call->op, x);
  if (length <= 0)
    refuse(call, "%s, and start %" PRId64 " to end %" PRId64 " selects nothing along axis %d",
           describe_operand(call, 0), op_int(call->op, "start"), op_int(call->op, "end"), axis);
  call->results[0] = *x;
  call->results[0].dims[axis] = length;
}

static void gradient_of_slice(backward_pass *b, int dy) {
  const type *x = forward_type(b, 0);
  give_slice(b, dy, op_axis(&b->forward, x), slice_start(&b->forward, x));
}

DEFINE_OP(SLICE, "slice", 1, 1, 1, .traits = TRAIT_MOVES,
          .attrs = ATTRS(NEEDED("axis", ATTR_INT), NEEDED("start", ATTR_INT), NEEDED("end", ATTR_INT)),
          .infer = shape_of_slice, .gradient = gradient_of_slice,
          .sharding = {labels_but_its_axis, NULL, RULE_PADDED});

static void shape_of_concat(shape_call *call) {
  type *result = &call->results[0];
  *result = *operand(call, 0);
  int axis = need_axis(call, op_int(call->op, "axis"), result);
  for (int i = 1; i < call->arg_count; i++) {
    type other = *operand(call, i);
    int64_t length = other.dims[axis];
    other.dims[axis] = result->dims[axis];
    if (!type_same_shape(&other, result))
      refuse(call, "%s and %s, but they may differ only along axis %d", describe_operand(call, 0),
             describe_operand(call, i), axis);
    result->dtype = dtype_promote(result->dtype, other.dtype);
    if (result->dims[axis] <= MAX_TENSOR_BYTES) result->dims[axis] += length;
  }
}

/* Also of pad, whose one argument begins at its `start`. */
static void gradient_of_concat(backward_pass *b, int dy) {
  int axis = op_axis(&b->forward, forward_type(b, 0));
  int64_t start = op_int(&b->forward, "start");
  for (int i = 0; i < b->forward.arg_count; i++) {
    int64_t end = start + forward_type(b, i)->dims[axis];
    attr range[] = {attr_int("axis", axis), attr_int("start", start), attr_int("end", end)};
    op slice = backward_op(b, OP_SLICE);
    slice.attrs = arena_copy(b->m->store, range, 3, sizeof *range);
    slice.attr_count = 3;
    if (end > start)
      give_op(b, i, slice, VALUES(dy));
    else /* a slice cannot be empty */
      give_op(b, i, op_with(b->m, backward_op(b, OP_CONSTANT), attr_int("value", 0)), NULL, 0);
    start = end;
  }
}

DEFINE_OP(CONCAT, "concat", 1, ANY_COUNT, 1, .traits = TRAIT_MOVES | TRAIT_PROMOTES,
          .attrs = ATTRS(OPTIONAL("axis", ATTR_INT, 0)), .infer = shape_of_concat,
          .gradient = gradient_of_concat, .sharding = {labels_but_its_axis, NULL, RULE_PADDED});

DEFINE_OP(STOP_GRADIENT, "stop_gradient", 1, 1, 1, .traits = TRAIT_MOVES, .infer = shape_of_copy,
          .sharding = {labels_of_elementwise, NULL, RULE_PADDED});

static void shape_of_broadcast(shape_call *call) { need_broadcast(call, operand(call, 0), call->given[0]); }

DEFINE_OP(BROADCAST, "broadcast", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_TYPED, .infer = shape_of_broadcast,
          .gradient = gradient_of_add);

static void shape_of_pad(shape_call *call) {
  const type *x = operand(call, 0), *whole = call->given[0];
  int axis = need_axis(call, op_int(call->op, "axis"), x);
  type part = *whole;
  part.dims[axis] = x->dims[axis];
  need_type(call, 0, &part);
  if (op_int(call->op, "start") + x->dims[axis] > whole->dims[axis])
    refuse(call, "%s, which does not fit in the result from that start", describe_operand(call, 0));
}

DEFINE_OP(PAD, "pad", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_TYPED,
          .attrs = ATTRS(NEEDED("axis", ATTR_INT), NEEDED_IN("start", ATTR_INT, 0, 1e15)),
          .infer = shape_of_pad, .gradient = gradient_of_concat);
