/* Constants, vectors of tensors, and ops that move elements. Results take the shapes that Paddle declares. */
#include <math.h>

#include "passes/paddle/lowering.h"

static void give_constant(lowering *l, const type *t, const double *numbers, int count) {
  double *kept = arena_copy(l->scratch, numbers, (size_t)count, sizeof *numbers);
  for (int i = 0; i < count && !dtype_is_float(t->dtype); i++)
    kept[i] = t->dtype == DTYPE_BOOL ? kept[i] != 0 : trunc(kept[i]);
  give_record(l, 0, (lowered){.type = t, .value = NO_VALUE, .numbers = kept, .number_count = count});
}

/* `which` is the operand that holds the number, or -1. */
static void fill(lowering *l, int which) {
  give_constant(l, declared_type(l, 0), &(double){number_operand(l, which, "value")}, 1);
}

static void list_values(lowering *l, int is_assignment) {
  const attr *list = op_attr(l->op, is_assignment ? "values" : "value");
  if (!list || list->kind != ATTR_LIST || list->count != type_count(declared_type(l, 0)))
    cannot_lower(l, "its values do not fill its result");
  double *numbers = arena_alloc(l->scratch, (size_t)list->count + 1, sizeof *numbers);
  for (int i = 0; i < list->count; i++) {
    const attr *item = &list->items[i];
    if (item->kind > ATTR_BOOL) cannot_lower(l, "its values are not real numbers");
    numbers[i] = item->kind == ATTR_FLOAT ? item->real : (double)item->integer;
  }
  give_constant(l, declared_type(l, 0), numbers, list->count);
}

static void list_shape(lowering *l, int unused) {
  (void)unused;
  const type *t = operand_type(l, 0);
  double sizes[MAX_RANK];
  for (int i = 0; i < t->rank; i++) sizes[i] = (double)t->dims[i];
  if (type_count(declared_type(l, 0)) != t->rank) cannot_lower(l, "its result is not one size for each axis");
  give_constant(l, declared_type(l, 0), sizes, t->rank);
}

static void count_up(lowering *l, int unused) {
  (void)unused;
  const type *t = declared_type(l, 0);
  int positions = emit_cast(l, emit_positions(l, type_count(t)), t->dtype);
  give_result(l, 0, emit_scaled(l, positions, number_operand(l, 2, NULL), number_operand(l, 0, NULL)));
}

/* Gives operand `which` the declared element type and shape. */
static void convert(lowering *l, int which) {
  const lowered *x = lowered_operand(l, which);
  const type *t = declared_type(l, 0);
  if (x->number_count && type_count(t) == type_count(x->type))
    give_constant(l, t, x->numbers, x->number_count);
  else
    give_result(l, 0, emit_cast(l, tensor_operand(l, which), t->dtype));
}

static void expand(lowering *l, int unused) {
  (void)unused;
  give_result(l, 0, emit_broadcast(l, tensor_operand(l, 0), declared_type(l, 0)));
}

static void expand_grad(lowering *l, int which) {
  give_result(l, 0, emit_sum_to(l, tensor_operand(l, which), operand_type(l, 0)));
}

static void transpose(lowering *l, int undoes) {
  int64_t order[MAX_RANK], perm[MAX_RANK] = {0};
  int count = integers_operand(l, -1, "perm", order);
  for (int i = 0; i < count; i++) {
    int axis = axis_of(l, (double)order[i], count);
    perm[undoes ? axis : i] = undoes ? i : axis;
  }
  give_result(l, 0,
              emit_op(l, OP_TRANSPOSE, VALUES(tensor_operand(l, 0)),
                      SETTINGS(attr_ints(l->out->store, "perm", perm, count)), NULL));
}

static lowered **give_vector(lowering *l, int count) {
  lowered **items = arena_alloc(l->scratch, (size_t)count + 1, sizeof *items);
  give_record(
      l, 0, (lowered){.type = &paddle_unknown_type, .value = NO_VALUE, .items = items, .item_count = count});
  return items;
}

static void combine(lowering *l, int unused) {
  (void)unused;
  lowered **items = give_vector(l, l->op->arg_count);
  for (int i = 0; i < l->op->arg_count; i++) items[i] = lowered_operand(l, i);
}

/* builtin.split gives every item, and builtin.slice the one at its index. */
static void take_items(lowering *l, double first) {
  const lowered *vector = lowered_operand(l, 0);
  if (!(first >= 0 && first + l->op->result_count <= vector->item_count))
    cannot_lower(l, "its operand has too few items");
  for (int i = 0; i < l->op->result_count; i++)
    l->map[l->op->first_result + i] = vector->items[(int)first + i];
}

static void give_pieces(lowering *l, int x, int axis, const int64_t *sizes, int count) {
  lowered **items = give_vector(l, count);
  int64_t start = 0;
  for (int i = 0; i < count; start += sizes[i++]) {
    int piece = emit_slice(l, x, axis, start, start + sizes[i]);
    items[i] =
        arena_copy(l->scratch, &(lowered){.type = type_of(l, piece), .value = piece}, 1, sizeof(lowered));
  }
}

static void split(lowering *l, int unused) {
  (void)unused;
  if (lowered_operand(l, 0)->items) {
    take_items(l, 0);
    return;
  }
  const type *t = operand_type(l, 0);
  int64_t sizes[MAX_RANK];
  int axis = axis_of(l, number_operand(l, 2, "axis"), t->rank),
      count = integers_operand(l, 1, "sections", sizes);
  int64_t rest = t->dims[axis];
  for (int i = 0; i < count; i++) rest -= sizes[i] < 0 ? 0 : sizes[i];
  for (int i = 0; i < count; i++) sizes[i] = sizes[i] < 0 ? rest : sizes[i];
  give_pieces(l, tensor_operand(l, 0), axis, sizes, count);
}

static void split_evenly(lowering *l, int unused) {
  (void)unused;
  const type *t = operand_type(l, 0);
  int axis = axis_of(l, number_operand(l, 1, "axis"), t->rank);
  double count = number_attr(l, "num", 0);
  if (!(count >= 1 && count <= MAX_RESULTS)) cannot_lower(l, "it has %g parts", count);
  int64_t *sizes = arena_alloc(l->scratch, (size_t)count, sizeof *sizes);
  for (int i = 0; i < (int)count; i++) sizes[i] = t->dims[axis] / (int)count;
  give_pieces(l, tensor_operand(l, 0), axis, sizes, (int)count);
}

static void join(lowering *l, int stacks) {
  const lowered *vector = lowered_operand(l, 0);
  type piece = *declared_type(l, 0);
  int axis = axis_of(l, number_operand(l, 1, "axis"), piece.rank);
  int *parts = arena_ints(l->scratch, (size_t)vector->item_count, NO_VALUE);
  piece.dims[axis] = 1;
  for (int i = 0; i < vector->item_count; i++) {
    parts[i] = as_tensor(l, vector->items[i]);
    if (stacks) parts[i] = emit_reshape(l, parts[i], &piece);
  }
  give_result(l, 0, emit_concat(l, parts, vector->item_count, axis));
}

static void join_grad(lowering *l, int stacks) {
  const lowered *vector = lowered_operand(l, 0);
  int axis = axis_of(l, number_operand(l, 2, "axis"), operand_type(l, 1)->rank);
  int64_t *sizes = arena_alloc(l->scratch, (size_t)vector->item_count, sizeof *sizes);
  for (int i = 0; i < vector->item_count; i++) sizes[i] = stacks ? 1 : vector->items[i]->type->dims[axis];
  if (!is_wanted(l, 0)) return;
  give_pieces(l, tensor_operand(l, 1), axis, sizes, vector->item_count);
  lowered **pieces = l->map[l->op->first_result]->items;
  for (int i = 0; i < vector->item_count; i++)
    overwrite(l, pieces[i], emit_reshape(l, pieces[i]->value, vector->items[i]->type));
}

typedef struct window {
  int count;
  int64_t axes[MAX_RANK], starts[MAX_RANK], ends[MAX_RANK];
  type shape;
} window;

static int64_t clamp_index(int64_t index, int64_t size) {
  if (index < 0) index += size;
  return index < 0 ? 0 : index > size ? size : index;
}

/* Of operand 0; the starts and ends are the operands from `first` on. */
static window window_of(const lowering *l, int first) {
  window w = {.shape = *operand_type(l, 0)};
  w.count = integers_operand(l, -1, "axes", w.axes);
  if (integers_operand(l, first, "starts", w.starts) != w.count ||
      integers_operand(l, first + 1, "ends", w.ends) != w.count)
    cannot_lower(l, "it needs a start and an end for each axis");
  for (int i = 0; i < w.count; i++) {
    int64_t *size = &w.shape.dims[w.axes[i] = axis_of(l, (double)w.axes[i], w.shape.rank)];
    w.starts[i] = clamp_index(w.starts[i], *size);
    w.ends[i] = clamp_index(w.ends[i], *size);
    if (w.ends[i] <= w.starts[i]) cannot_lower(l, "it selects nothing");
    *size = w.ends[i] - w.starts[i];
  }
  return w;
}

static void slice(lowering *l, int first) {
  const lowered *source = lowered_operand(l, 0);
  if (source->items) {
    take_items(l, number_attr(l, "index", 0));
    return;
  }
  window w = window_of(l, first);
  if (source->number_count > 1 && w.shape.rank == 1 && w.count == 1 &&
      type_count(declared_type(l, 0)) == w.shape.dims[0]) {
    give_constant(l, declared_type(l, 0), source->numbers + w.starts[0], (int)w.shape.dims[0]);
    return;
  }
  int x = tensor_operand(l, 0);
  for (int i = 0; i < w.count; i++) x = emit_slice(l, x, (int)w.axes[i], w.starts[i], w.ends[i]);
  give_result(l, 0, x);
}

static void slice_grad(lowering *l, int first) {
  window w = window_of(l, first);
  int dy = emit_reshape(l, tensor_operand(l, 1), &w.shape);
  for (int i = 0; i < w.count; i++) {
    w.shape.dims[w.axes[i]] = operand_type(l, 0)->dims[w.axes[i]];
    dy = emit_op(l, OP_PAD, VALUES(dy), SETTINGS(attr_int("axis", w.axes[i]), attr_int("start", w.starts[i])),
                 &w.shape);
  }
  give_result(l, 0, dy);
}

/* This is how gradient merge clears its sums. */
static void set_whole(lowering *l, int which) {
  int64_t axes[MAX_RANK];
  if (integers_operand(l, -1, "axes", axes)) cannot_lower(l, "it sets a part of a tensor");
  if (lowered_operand(l, which)->number_count == 1)
    fill(l, which);
  else
    give_result(l, 0, emit_broadcast(l, tensor_operand(l, which), declared_type(l, 0)));
}

/* The places along `axis` that a strided slice takes, for each element of `taken`. */
static int strided_places(lowering *l, int axis, int64_t size, int64_t start, int64_t stride, type taken) {
  int64_t first = start < 0 ? start + size : start;
  first = first < 0 ? 0 : first < size ? first : size - 1;
  taken.dtype = DTYPE_I64;
  int count = emit_op(l, OP_IOTA, NULL, 0, SETTINGS(attr_int("axis", axis)), &taken);
  return emit_cast(l, emit_scaled(l, count, (double)stride, (double)first), DTYPE_I64);
}

static void strided_slice(lowering *l, int is_gradient) {
  int64_t axes[MAX_RANK], starts[MAX_RANK], strides[MAX_RANK];
  int count = integers_operand(l, -1, "axes", axes);
  type whole = *operand_type(l, 0), part = is_gradient ? *operand_type(l, 1) : *declared_type(l, 0);
  if (integers_operand(l, 1 + is_gradient, "starts", starts) != count ||
      integers_operand(l, 3 + is_gradient, "strides", strides) != count || whole.rank != part.rank)
    cannot_lower(l, "its axes, starts and strides do not agree");
  int x = tensor_operand(l, is_gradient);
  for (int i = 0; i < count; i++) {
    int axis = axis_of(l, (double)axes[i], whole.rank);
    type taken = *type_of(l, x), all = taken;
    taken.dims[axis] = part.dims[axis];
    all.dims[axis] = whole.dims[axis];
    int places = strided_places(l, axis, whole.dims[axis], starts[i], strides[i], taken);
    x = is_gradient ? emit_op(l, OP_SCATTER_ADD, VALUES(emit_filled(l, &all, 0), places, x),
                              SETTINGS(attr_int("axis", axis)), NULL)
                    : emit_op(l, OP_GATHER, VALUES(x, places), SETTINGS(attr_int("axis", axis)), NULL);
  }
  give_result(l, 0, x);
}

const lowering_rule paddle_tensor_rules[] = {
    {"strided_slice", strided_slice, false},
    {"strided_slice_grad", strided_slice, true},
    {"full", fill, -1},
    {"full_like", fill, 1},
    {"full_with_tensor", fill, 0},
    {"full_int_array", list_values, false},
    {"assign_value", list_values, true},
    {"shape", list_shape, 0},
    {"shape64", list_shape, 0},
    {"arange", count_up, 0},
    {"assign", convert, 0},
    {"share_data", convert, 0},
    {"cast", convert, 0},
    {"reshape", convert, 0},
    {"flatten", convert, 0},
    {"squeeze", convert, 0},
    {"unsqueeze", convert, 0},
    {"reshape_grad", convert, 1},
    {"flatten_grad", convert, 1},
    {"squeeze_grad", convert, 1},
    {"unsqueeze_grad", convert, 1},
    {"expand", expand, 0},
    {"expand_as", expand, 0},
    {"expand_grad", expand_grad, 1},
    {"expand_as_grad", expand_grad, 1},
    {"transpose", transpose, false},
    {"transpose_grad", transpose, true},
    {"combine", combine, 0},
    {"split", split, 0},
    {"split_with_num", split_evenly, 0},
    {"concat", join, false},
    {"concat_grad", join_grad, false},
    {"stack", join, true},
    {"stack_grad", join_grad, true},
    {"slice", slice, 1},
    {"slice_grad", slice_grad, 2},
    {"set_value_with_tensor", set_whole, 1},
    {0},
};
