/* Shape rules of the element-wise ops, and of those that move or reduce elements. */
#include <inttypes.h>
#include <string.h>

#include "ir/ops/geometry.h"
#include "ir/ops/shape_rules.h"

void shape_of_constant(shape_call *call) {
  static const double least[] = {[DTYPE_I8] = -128, [DTYPE_I32] = -0x1p31, [DTYPE_I64] = -0x1p63};
  static const double beyond[] = {
      [DTYPE_BOOL] = 2, [DTYPE_U8] = 256, [DTYPE_I8] = 128, [DTYPE_I32] = 0x1p31, [DTYPE_I64] = 0x1p63};
  dtype element = call->given[0]->dtype;
  if (dtype_is_float(element) || (element == DTYPE_I64 && op_attr(call->op, "value")->kind == ATTR_INT))
    return;
  double number = op_float(call->op, "value");
  if (!(number >= least[element] && number < beyond[element]) || (double)(int64_t)number != number)
    refuse(call, "%s cannot hold the value %g", dtype_name(element), number);
}

void shape_of_param(shape_call *call) {
  shape_of_declared(call);
  if (op_bool(call->op, "experts")) need_axis(call, 0, call->given[0]);
  if (op_attr(call->op, "shard")) need_axis(call, op_int(call->op, "shard"), call->given[0]);
}

void shape_of_copy(shape_call *call) { call->results[0] = *operand(call, 0); }

void shape_of_float_map(shape_call *call) {
  call->results[0] = *need_float(call, 0, 0);
  for (int i = 1; i < call->arg_count; i++) need_type(call, i, &call->results[0]);
}

void shape_of_binary(shape_call *call) {
  const type *a = operand(call, 0), *b = operand(call, 1);
  if (!type_broadcast(a, b, &call->results[0]))
    refuse(call, "%s and %s, which do not broadcast together", describe_operand(call, 0),
           describe_operand(call, 1));
  call->results[0].dtype = dtype_promote(a->dtype, b->dtype);
}

void shape_of_difference(shape_call *call) {
  shape_of_binary(call);
  if (call->results[0].dtype == DTYPE_BOOL) refuse(call, "booleans cannot be subtracted; cast them first");
}

void shape_of_quotient(shape_call *call) {
  shape_of_binary(call);
  if (!dtype_is_float(call->results[0].dtype)) call->results[0].dtype = DTYPE_F32;
}

void shape_of_compare(shape_call *call) {
  shape_of_binary(call);
  if (operand(call, 0)->dtype != operand(call, 1)->dtype)
    refuse(call, "%s and %s; cast one to the other's element type", describe_operand(call, 0),
           describe_operand(call, 1));
  call->results[0].dtype = DTYPE_BOOL;
}

void shape_of_masked_fill(shape_call *call) {
  need_float(call, 0, 0);
  if (operand(call, 1)->dtype != DTYPE_BOOL)
    refuse(call, "%s, but a mask must be bool", describe_operand(call, 1));
  shape_of_binary(call);
}

void shape_of_scale(shape_call *call) {
  shape_of_copy(call);
  if (!dtype_is_float(call->results[0].dtype)) call->results[0].dtype = DTYPE_F32;
}

void shape_of_cast(shape_call *call) {
  const char *to = op_string(call->op, "to");
  shape_of_copy(call);
  call->results[0].dtype = dtype_named(to, strlen(to));
  if (call->results[0].dtype == DTYPE_OTHER)
    refuse(call, "there is no type \"%.100s\"; use f32, f64, f16, bf16, i64, i32, i8, u8 or bool", to);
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

/* Checks a list of distinct axes of x, and returns them as bits. */
static unsigned need_axes(const shape_call *call, const attr *axes, const type *x) {
  unsigned seen = 0;
  for (int i = 0; i < axes->count; i++) {
    int axis = need_axis(call, axes->items[i].integer, x);
    if (seen & (1U << axis)) refuse(call, "%s names axis %d twice", axes->key, axis);
    seen |= 1U << axis;
  }
  return seen;
}

void shape_of_transpose(shape_call *call) {
  const type *x = operand(call, 0);
  if (need_axes(call, op_attr(call->op, "perm"), x) != (1U << x->rank) - 1)
    refuse(call, "%s, and perm must name each of its axes", describe_operand(call, 0));
  call->results[0] = *x;
  for (int i = 0; i < x->rank; i++) call->results[0].dims[i] = x->dims[transpose_source_axis(call->op, i)];
}

void shape_of_slice(shape_call *call) {
  const type *x = operand(call, 0);
  int axis = need_axis(call, op_int(call->op, "axis"), x);
  int64_t length = slice_end(call->op, x) - slice_start(call->op, x);
  if (length <= 0)
    refuse(call, "%s, and start %" PRId64 " to end %" PRId64 " selects nothing along axis %d",
           describe_operand(call, 0), op_int(call->op, "start"), op_int(call->op, "end"), axis);
  call->results[0] = *x;
  call->results[0].dims[axis] = length;
}

void shape_of_pad(shape_call *call) {
  const type *x = operand(call, 0), *whole = call->given[0];
  int axis = need_axis(call, op_int(call->op, "axis"), x);
  type part = *whole;
  part.dims[axis] = x->dims[axis];
  need_type(call, 0, &part);
  if (op_int(call->op, "start") + x->dims[axis] > whole->dims[axis])
    refuse(call, "%s, which does not fit in the result from that start", describe_operand(call, 0));
}

void shape_of_concat(shape_call *call) {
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

void shape_of_sum(shape_call *call) {
  const type *x = operand(call, 0);
  const attr *axes = op_attr(call->op, "axes");
  unsigned reduced = axes ? need_axes(call, axes, x) : ~0U;
  type *result = &call->results[0];
  *result = (type){.dtype = dtype_is_float(x->dtype) ? x->dtype : DTYPE_I64};
  for (int i = 0; i < x->rank; i++) {
    if (!(reduced & (1U << i)))
      result->dims[result->rank++] = x->dims[i];
    else if (op_bool(call->op, "keep"))
      result->dims[result->rank++] = 1;
  }
}

void shape_of_mean(shape_call *call) {
  need_float(call, 0, 0);
  shape_of_sum(call);
}

static void need_broadcast(const shape_call *call, const type *small, const type *large) {
  type joined;
  if (!type_broadcast(small, large, &joined) || !type_equal(&joined, large))
    refuse(call, "%s does not broadcast to %s", describe_type(call->m->store, small),
           describe_type(call->m->store, large));
}

void shape_of_broadcast(shape_call *call) { need_broadcast(call, operand(call, 0), call->given[0]); }
void shape_of_sum_to(shape_call *call) { need_broadcast(call, call->given[0], need_float(call, 0, 0)); }
