#include <string.h>

#include "ir/ops/geometry.h"
#include "runtime/cuda/kernels/movement.h"
#include "runtime/cuda/ops.h"

static uint64_t constant_bits(const op *o, dtype element) {
  const attr *value = op_attr(o, "value");
  double real = op_float(o, "value");
  if (element == DTYPE_BF16) return bf16_of_float((float)real);
  if (element == DTYPE_F32) {
    uint32_t bits = 0;
    memcpy(&bits, &(float){(float)real}, sizeof bits);
    return bits;
  }
  return (uint64_t)(value->kind == ATTR_INT ? value->integer : (int64_t)real);
}

void build_constant(op_builder *b) { add_fill(b, constant_bits(b->o, output_type(b)->dtype)); }

/* Takes neighbouring elements two at a time, where it can. */
static bool widen_copy(copy_settings *copy) {
  walk *w = &copy->path;
  int last = w->rank - 1;
  int64_t odd = copy->from | copy->to | w->dims[last];
  for (int axis = 0; axis < last; axis++) odd |= w->strides[0][axis] | w->strides[1][axis];
  if (odd % 2 || copy->size == 16 || w->strides[0][last] != 1 || w->strides[1][last] != 1) return false;
  for (int axis = 0; axis < 2 * last; axis++) w->strides[axis % 2][axis / 2] /= 2;
  w->dims[last] /= 2;
  w->count /= 2;
  *copy = (copy_settings){2 * copy->size, copy->from / 2, copy->to / 2, *w};
  return true;
}

/* From one operand to another, starting at these elements. */
static void add_copy(op_builder *b, walk path, int source, int64_t from, int target, int64_t to) {
  copy_settings copy = {
      .size = dtype_size(operand_type(b, source)->dtype), .from = from, .to = to, .path = path};
  while (widen_copy(&copy)) continue;
  cuda_launch *launch = ADD_KERNEL(b, copy_kernel, thread_each(copy.path.count), copy);
  launch->operands[0] = source;
  launch->operands[1] = target;
  launch->bytes = 2.0 * (double)copy.path.count * copy.size;
}

static walk dense_walk(const type *t) { return broadcast_walk(t, t, t); }

void build_copy(op_builder *b) { add_copy(b, dense_walk(output_type(b)), 0, 0, 1, 0); }
void build_assign(op_builder *b) { add_copy(b, dense_walk(output_type(b)), 1, 0, 0, 0); }

void build_broadcast(op_builder *b) {
  const type *y = output_type(b);
  add_copy(b, broadcast_walk(operand_type(b, 0), y, y), 0, 0, 1, 0);
}

/* `path` is dense in y along its last axis, and in x along `dense`. */
static void add_turning_copy(op_builder *b, const walk *path, int dense) {
  int last = path->rank - 1;
  transpose_settings turn = {.size = dtype_size(output_type(b)->dtype),
                             .rows = path->dims[last],
                             .columns = path->dims[dense],
                             .row_stride_in_x = path->strides[0][last],
                             .column_stride_in_y = path->strides[1][dense],
                             .stack = WALK_START};
  for (int axis = 0; axis < last; axis++)
    if (axis != dense)
      walk_add_axis(&turn.stack, path->dims[axis], path->strides[0][axis], path->strides[1][axis]);
  int64_t squares = turn.stack.count * ((turn.rows + WARP - 1) / WARP) * ((turn.columns + WARP - 1) / WARP);
  ADD_KERNEL(b, transpose_kernel, ((grid){squares, BLOCK}), turn);
}

void build_transpose(op_builder *b) {
  enum { WORTH_TURNING = 8 }; /* narrower matrices leave most of a square empty */
  const type *x = operand_type(b, 0), *y = output_type(b);
  walk path = WALK_START;
  for (int axis = 0; axis < y->rank; axis++)
    walk_add_axis(&path, y->dims[axis], type_extent(x, transpose_source_axis(b->o, axis) + 1, x->rank),
                  type_extent(y, axis + 1, y->rank));
  int last = path.rank - 1, dense = 0;
  while (dense < last && path.strides[0][dense] != 1) dense++;
  if (dense < last && path.dims[dense] >= WORTH_TURNING && path.dims[last] >= WORTH_TURNING)
    add_turning_copy(b, &path, dense);
  else
    add_copy(b, path, 0, 0, 1, 0);
}

static int64_t stride_of(const type *t, int axis) { return type_extent(t, axis + 1, t->rank); }

/* Through `part`, as it lies in tensors of the shapes x and y. */
static walk part_walk(const type *part, const type *x, const type *y) {
  walk path = WALK_START;
  for (int axis = 0; axis < part->rank; axis++)
    walk_add_axis(&path, part->dims[axis], stride_of(x, axis), stride_of(y, axis));
  return path;
}

void build_slice(op_builder *b) {
  const type *x = operand_type(b, 0), *y = output_type(b);
  add_copy(b, part_walk(y, x, y), 0, slice_start(b->o, x) * stride_of(x, op_axis(b->o, x)), 1, 0);
}

/* Copies an argument into the result, at `start` along the op's axis. */
static void add_part(op_builder *b, int arg, int64_t start) {
  const type *x = operand_type(b, arg), *y = output_type(b);
  add_copy(b, part_walk(x, x, y), arg, 0, b->o->arg_count, start * stride_of(y, op_axis(b->o, y)));
}

void build_pad(op_builder *b) {
  add_fill(b, 0);
  add_part(b, 0, op_int(b->o, "start"));
}

void build_concat(op_builder *b) {
  int axis = op_axis(b->o, output_type(b));
  int64_t start = 0;
  for (int arg = 0; arg < b->o->arg_count; arg++) {
    add_part(b, arg, start);
    start += operand_type(b, arg)->dims[axis];
  }
}
