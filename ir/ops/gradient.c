#include "ir/ops/gradient.h"

#include <stdlib.h>
#include <string.h>

#include "ir/mesh_ops.h"

static bool is_parameter(const backward_pass *b, int v) { return value_op(b->m, v)->kind == OP_PARAM; }

static const char *fresh_name(backward_pass *b, int v) {
  int number = ++b->sums[v].names_used;
  const char *name = b->m->values[v].name;
  return number == 1 ? arena_format(b->m->store, "%s@grad", name)
                     : arena_format(b->m->store, "%s@grad%d", name, number);
}

const char *gradient_name(backward_pass *b, int i) { return fresh_name(b, forward_arg(b, i)); }

static void add_accumulator(backward_pass *b, int parameter) {
  gradient_sum *sum = &b->sums[parameter];
  const char *name = arena_format(b->m->store, "%s@sum%d", b->m->values[parameter].name, sum->count);
  op state = op_like(OP_STATE, &b->forward);
  declare_like(b->m->store, &state, value_op(b->m, parameter));
  sum->accumulators =
      arena_grow(b->scratch, sum->accumulators, (size_t)sum->count, sizeof *sum->accumulators);
  sum->accumulators[sum->count++] = build_value(b->m, state, NULL, 0, name, value_type(b->m, parameter));
}

static void accumulate(backward_pass *b, int parameter, op header, const int *args, int arg_count, int part,
                       int parts) {
  enum { MOST_ARGS = 4 };
  if (!part) add_accumulator(b, parameter);
  int all[MOST_ARGS + 1];
  for (int k = 0; k < arg_count; k++) all[k] = args[k];
  all[arg_count] = b->sums[parameter].accumulators[b->sums[parameter].count - 1];
  build_value(b->m, header, all, arg_count + 1, NULL, NULL);
  if (part == parts - 1) b->after_accumulating(b->m, &b->forward, all[arg_count], parameter, b->layout);
}

static void add_to_sum(backward_pass *b, int v, int g) {
  int earlier = b->sums[v].value;
  if (earlier != NO_VALUE)
    g = build_value(b->m, op_like(OP_ADD, &b->forward), VALUES(earlier, g), fresh_name(b, v), NULL);
  b->sums[v].value = g;
}

static bool is_named_for(const backward_pass *b, int g, int v) {
  size_t length = strlen(b->m->values[v].name);
  return strncmp(b->m->values[g].name, b->m->values[v].name, length) == 0 &&
         b->m->values[g].name[length] == '@';
}

void give(backward_pass *b, int i, int g) {
  if (!wants_gradient(b, i)) return;
  int v = forward_arg(b, i);
  if (is_parameter(b, v) || !type_same_shape(value_type(b->m, v), value_type(b->m, g)))
    give_op(b, i, op_like(OP_SUM_TO, &b->forward), VALUES(g));
  else if (value_type(b->m, v)->dtype != value_type(b->m, g)->dtype)
    give_op(b, i,
            op_with(b->m, op_like(OP_CAST, &b->forward),
                    attr_string("to", dtype_name(value_type(b->m, v)->dtype))),
            VALUES(g));
  else if (b->sums[v].value == NO_VALUE && value_op(b->m, v)->stage != b->forward.stage &&
           !is_named_for(b, g, v))
    give_op(b, i, op_like(OP_STOP_GRADIENT, &b->forward),
            VALUES(g)); /* so that a message is one value's gradient */
  else
    add_to_sum(b, v, g);
}

void give_part(backward_pass *b, int i, op header, const int *args, int arg_count, int part, int parts) {
  if (!wants_gradient(b, i)) return;
  int v = forward_arg(b, i);
  if (is_parameter(b, v) && (header.traits & TRAIT_ACCUMULATES)) {
    accumulate(b, v, header, args, arg_count, part, parts);
    return;
  }
  int g = build_value(b->m, header, args, arg_count, fresh_name(b, v), value_type(b->m, v));
  if (is_parameter(b, v))
    accumulate(b, v, op_like(OP_SUM_TO, &b->forward), VALUES(g), part, parts);
  else
    add_to_sum(b, v, g);
}

void give_op(backward_pass *b, int i, op header, const int *args, int arg_count) {
  give_part(b, i, header, args, arg_count, 0, 1);
}

void give_results(backward_pass *b, int count, op header, const int *args, int arg_count) {
  const char *names[3];
  const type *types[3];
  for (int i = 0; i < count; i++) {
    names[i] = gradient_name(b, i);
    types[i] = value_type(b->m, forward_arg(b, i));
  }
  int first = build_op(b->m, &(op_draft){header, args, arg_count, names, count, types});
  for (int i = 0; i < count; i++) give(b, i, first + i);
}

static int pad_slice(backward_pass *b, int v, slice_gradient slice) {
  op pad = op_like(OP_PAD, &b->forward);
  op_set_attr(b->m->store, &pad, attr_int("axis", slice.axis));
  op_set_attr(b->m->store, &pad, attr_int("start", slice.start));
  return build_value(b->m, pad, VALUES(slice.value), fresh_name(b, v), value_type(b->m, v));
}

void give_slice(backward_pass *b, int g, int axis, int64_t start) {
  int v = forward_arg(b, 0);
  slice_gradient slice = {g, axis, start};
  if (is_parameter(b, v)) {
    give(b, 0, pad_slice(b, v, slice));
    return;
  }
  gradient_sum *sum = &b->sums[v];
  sum->slices = arena_grow(b->scratch, sum->slices, (size_t)sum->count, sizeof *sum->slices);
  sum->slices[sum->count++] = slice;
}

static int by_start(const void *left, const void *right) {
  const slice_gradient *x = left, *y = right;
  return x->start != y->start ? (x->start < y->start ? -1 : 1) : x->value - y->value;
}

static bool slices_tile(const backward_pass *b, int v) {
  const gradient_sum *sum = &b->sums[v];
  int axis = sum->slices[0].axis;
  int64_t end = 0;
  for (int i = 0; i < sum->count; i++) {
    if (sum->slices[i].axis != axis || sum->slices[i].start != end) return false;
    end += value_type(b->m, sum->slices[i].value)->dims[axis];
  }
  return end == value_type(b->m, v)->dims[axis];
}

static int join_slices(backward_pass *b, int v) {
  const gradient_sum *sum = &b->sums[v];
  int *parts = arena_ints(b->scratch, (size_t)sum->count, NO_VALUE);
  for (int i = 0; i < sum->count; i++) parts[i] = sum->slices[i].value;
  op concat = op_like(OP_CONCAT, &b->forward);
  op_set_attr(b->m->store, &concat, attr_int("axis", sum->slices[0].axis));
  return build_value(b->m, concat, parts, sum->count, fresh_name(b, v), NULL);
}

int gradient_of(backward_pass *b, int v) {
  gradient_sum *sum = &b->sums[v];
  if (!sum->count) return sum->value;
  qsort(sum->slices, (size_t)sum->count, sizeof *sum->slices, by_start);
  if (slices_tile(b, v)) {
    add_to_sum(b, v, join_slices(b, v));
  } else {
    for (int i = 0; i < sum->count; i++) add_to_sum(b, v, pad_slice(b, v, sum->slices[i]));
  }
  sum->count = 0;
  return sum->value;
}
