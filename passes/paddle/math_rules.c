/* Element-wise ops and reductions, and their gradients. */
#include <math.h>

#include "passes/paddle/lowering.h"

static int negated(lowering *l, int x) { return emit_scaled(l, x, -1, 0); }
static int complement(lowering *l, int x) { return emit_scaled(l, x, -1, 1); }
static int product(lowering *l, int a, int b) { return emit_binary(l, OP_MUL, a, b); }
static void binary(lowering *l, int kind) {
  int a = tensor_operand(l, 0), b = tensor_operand(l, 1);
  if (kind == OP_DIV && !dtype_is_float(type_of(l, a)->dtype) && !dtype_is_float(type_of(l, b)->dtype))
    cannot_lower(l, "it divides integers");
  give_result(l, 0, emit_binary(l, kind, a, b));
}

static void give_summed(lowering *l, int result, int operand, int gradient) {
  give_result(l, result, emit_sum_to(l, gradient, operand_type(l, operand)));
}

/* (x, y, dy), but that a quotient's has the quotient third. */
static void binary_grad(lowering *l, int kind) {
  if (number_attr(l, "axis", -1) != -1) cannot_lower(l, "it broadcasts from an axis other than the last");
  int dy = tensor_operand(l, kind == OP_DIV ? 3 : 2);
  if (kind == OP_DIV) dy = emit_binary(l, OP_DIV, dy, tensor_operand(l, 1));
  if (is_wanted(l, 0)) give_summed(l, 0, 0, kind == OP_MUL ? product(l, dy, tensor_operand(l, 1)) : dy);
  if (!is_wanted(l, 1)) return;
  if (kind == OP_MUL || kind == OP_DIV) dy = product(l, dy, tensor_operand(l, 0));
  if (kind == OP_DIV) dy = emit_binary(l, OP_DIV, dy, tensor_operand(l, 1));
  give_summed(l, 1, 1, kind == OP_SUB || kind == OP_DIV ? negated(l, dy) : dy);
}

static void add_all(lowering *l, int kind) {
  const lowered *parts = lowered_operand(l, 0);
  if (!parts->item_count) cannot_lower(l, "it has nothing to add");
  int total = as_tensor(l, parts->items[0]);
  for (int i = 1; i < parts->item_count; i++)
    total = emit_binary(l, kind, total, as_tensor(l, parts->items[i]));
  give_result(l, 0, total);
}

static void scale(lowering *l, int unused) {
  (void)unused;
  int x = tensor_operand(l, 0);
  double bias = number_attr(l, "bias", 0);
  bool after = number_attr(l, "bias_after_scale", 1) != 0;
  if (!after) x = emit_scaled(l, x, 1, bias);
  if (has_operand(l, 1) && !lowered_operand(l, 1)->number_count)
    x = product(l, x, emit_reshape(l, tensor_operand(l, 1), &(type){0}));
  else
    x = emit_scaled(l, x, number_operand(l, 1, "scale"), 0);
  give_result(l, 0, after ? emit_scaled(l, x, 1, bias) : x);
}

static attr gelu_form(const lowering *l) {
  return attr_string("approximate", number_attr(l, "approximate", 0) != 0 ? "tanh" : "none");
}

/* Ops of our own, with Paddle's operands in reverse: its gradients take dy last. */
static void activation(lowering *l, int kind) {
  bool gradient = op_info_of(kind)->traits & TRAIT_GRADIENT;
  int x = tensor_operand(l, 0), args[] = {gradient ? tensor_operand(l, l->op->arg_count - 1) : x, x};
  attr form = kind == OP_GELU || kind == OP_GELU_GRAD ? gelu_form(l) : (attr){0};
  if (kind == OP_SOFTMAX || kind == OP_SOFTMAX_GRAD)
    form = attr_int("axis", axis_of(l, number_attr(l, "axis", -1), type_of(l, x)->rank));
  give_result(l, 0, emit_op(l, kind, args, 1 + gradient, &form, form.key != NULL, NULL));
}

static int raised(lowering *l, int x, double exponent) {
  return exponent == 1 ? x : emit_op(l, OP_POW, VALUES(x), SETTINGS(attr_float("exponent", exponent)), NULL);
}

/* `halves` is twice the exponent, or 0 where the op states it. */
static double exponent_of(const lowering *l, int halves) {
  return halves ? halves / 2.0 : number_attr(l, "y", 1);
}

static void power(lowering *l, int halves) {
  give_result(l, 0, raised(l, tensor_operand(l, 0), exponent_of(l, halves)));
}

static void power_grad(lowering *l, int halves) {
  double exponent = exponent_of(l, halves);
  int slope = emit_scaled(l, raised(l, tensor_operand(l, 0), exponent - 1), exponent, 0);
  give_result(l, 0, product(l, tensor_operand(l, 1), slope));
}

/* These get y, not x: the slope is exponent * y^(1 - 1 / exponent). */
static void root_grad(lowering *l, int halves) {
  int slope = emit_scaled(l, raised(l, tensor_operand(l, 0), 1 - 2.0 / halves), halves / 2.0, 0);
  give_result(l, 0, product(l, tensor_operand(l, 1), slope));
}

static void logarithm_grad(lowering *l, int kind) {
  int x = tensor_operand(l, 0);
  give_result(l, 0, emit_binary(l, kind, tensor_operand(l, 1), x));
}

static void sigmoid_grad(lowering *l, int kind) {
  int y = tensor_operand(l, 0), slope = emit_binary(l, kind, y, complement(l, y));
  give_result(l, 0, product(l, tensor_operand(l, 1), slope));
}

enum { EQ, NE, LT, LE, GT, GE };

static int related(lowering *l, int relation) {
  static const char *const names[] = {"eq", "ne", "lt", "le", "gt", "ge"};
  int a = tensor_operand(l, 0), b = tensor_operand(l, 1);
  dtype common = dtype_promote(type_of(l, a)->dtype, type_of(l, b)->dtype);
  a = emit_cast(l, a, common);
  return emit_op(l, OP_COMPARE, VALUES(a, emit_cast(l, b, common)),
                 SETTINGS(attr_string("relation", names[relation])), NULL);
}

static void compare(lowering *l, int relation) { give_result(l, 0, related(l, relation)); }

/* An op of ours that takes the same operands. */
static void same(lowering *l, int kind) {
  int args[3], count = op_info_of(kind)->least_args;
  for (int i = 0; i < count; i++) args[i] = tensor_operand(l, i);
  give_result(l, 0, emit_op(l, kind, args, count, NO_SETTINGS, NULL));
}

static void logic(lowering *l, int kind) {
  if (declared_type(l, 0)->dtype != DTYPE_BOOL) cannot_lower(l, "it works on the bits of integers");
  int a = emit_nonzero(l, tensor_operand(l, 0));
  int truth =
      kind == OP_SUB ? complement(l, a) : emit_binary(l, kind, a, emit_nonzero(l, tensor_operand(l, 1)));
  give_result(l, 0, emit_cast(l, truth, DTYPE_BOOL));
}

/* The gradient goes to operand `first` where the mask holds, and else to the one after it. */
static void share_gradient(lowering *l, int mask, int first) {
  int dy = tensor_operand(l, l->op->arg_count - 1), zero = emit_number(l, type_of(l, dy)->dtype, 0);
  for (int i = 0; i < 2; i++)
    if (is_wanted(l, i))
      give_summed(l, i, first + i,
                  emit_op(l, OP_WHERE, VALUES(mask, i ? zero : dy, i ? dy : zero), NO_SETTINGS, NULL));
}

static void where_grad(lowering *l, int first) { share_gradient(l, tensor_operand(l, 0), first); }

/* `sign` is 1 for the upper triangle. Its gradient is the same op. */
static void triangle(lowering *l, int sign) {
  int x = tensor_operand(l, 0);
  const type *t = type_of(l, x);
  int64_t rows = t->dims[axis_of(l, -2, t->rank)];
  int row = emit_reshape(l, emit_positions(l, rows), &(type){.rank = 2, .dims = {rows, 1}});
  int offset = emit_binary(l, OP_SUB, emit_positions(l, t->dims[t->rank - 1]), row);
  give_result(
      l, 0,
      emit_where_positive(l, emit_scaled(l, offset, sign, 1 - sign * number_attr(l, "diagonal", 0)), x));
}

/* x's shape with 1 along the axes that the operand `which` names; none names all. */
static type reduced_shape(const lowering *l, int which) {
  type kept = *operand_type(l, 0);
  int64_t axes[MAX_RANK];
  int count = number_attr(l, "reduce_all", 0) != 0 ? 0 : integers_operand(l, which, "axis", axes);
  for (int i = 0; kept.rank && i < (count ? count : kept.rank); i++)
    kept.dims[count ? axis_of(l, (double)axes[i], kept.rank) : i] = 1;
  return kept;
}

static void reduce(lowering *l, int kind) {
  type kept = reduced_shape(l, 1);
  int x = emit_cast(l, tensor_operand(l, 0), declared_type(l, 0)->dtype), count = 0;
  int64_t axes[MAX_RANK];
  for (int i = 0; i < kept.rank; i++)
    if (kept.dims[i] == 1) axes[count++] = i;
  if (count) x = emit_op(l, kind, VALUES(x), SETTINGS(attr_ints(l->out->store, "axes", axes, count)), NULL);
  give_result(l, 0, x);
}

static void reduce_grad(lowering *l, int kind) {
  type kept = reduced_shape(l, 2);
  int dy = emit_reshape(l, tensor_operand(l, 1), &kept);
  if (kind == OP_MEAN)
    dy = emit_scaled(l, dy, (double)type_count(&kept) / (double)type_count(operand_type(l, 0)), 0);
  give_result(l, 0, emit_broadcast(l, dy, operand_type(l, 0)));
}

static void squared_norm(lowering *l, int kind) {
  int x = tensor_operand(l, 0);
  give_result(l, 0, emit_map(l, kind, product(l, x, x)));
}

static void fill_in_place(lowering *l, int variant) {
  (void)variant;
  give_result(l, 0, emit_filled(l, operand_type(l, 0), number_operand(l, 1, "value")));
}

/* Its operands are x, or y for exp, and dy. */
static void function_grad(lowering *l, int kind) {
  int x = tensor_operand(l, 0), slope = x;
  if (kind == OP_SIN) slope = emit_map(l, OP_COS, x);
  if (kind == OP_COS) slope = emit_scaled(l, emit_map(l, OP_SIN, x), -1, 0);
  if (kind == OP_ERF)
    slope = emit_scaled(l, emit_map(l, OP_EXP, emit_scaled(l, product(l, x, x), -1, 0)), M_2_SQRTPI, 0);
  give_result(l, 0, product(l, tensor_operand(l, 1), slope));
}

/* Equal operands share it. */
static void extreme_grad(lowering *l, int relation) {
  int tie = emit_scaled(l, emit_cast(l, related(l, EQ), DTYPE_F32), 0.5, 0);
  int first = emit_binary(l, OP_ADD, emit_cast(l, related(l, relation), DTYPE_F32), tie);
  for (int i = 0; i < 2; i++)
    if (is_wanted(l, i))
      give_summed(l, i, i,
                  product(l, tensor_operand(l, l->op->arg_count - 1), i ? complement(l, first) : first));
}

static void tensor_power_grad(lowering *l, int variant) {
  (void)variant;
  const lowered *exponent = lowered_operand(l, 1);
  if (exponent->number_count != 1 || is_wanted(l, 1)) cannot_lower(l, "its exponent is not constant");
  int slope =
      emit_scaled(l, raised(l, tensor_operand(l, 0), exponent->numbers[0] - 1), exponent->numbers[0], 0);
  give_summed(l, 0, 0, product(l, tensor_operand(l, 2), slope));
}

/* One of the two must be a constant, and a constant base above 0. */
static void tensor_power(lowering *l, int variant) {
  (void)variant;
  const lowered *base = lowered_operand(l, 0), *exponent = lowered_operand(l, 1);
  if (exponent->number_count == 1) {
    give_result(
        l, 0, emit_broadcast(l, raised(l, tensor_operand(l, 0), exponent->numbers[0]), declared_type(l, 0)));
    return;
  }
  if (base->number_count != 1 || !(base->numbers[0] > 0))
    cannot_lower(l, "neither its exponent nor a base above 0 is constant");
  int powers = emit_map(l, OP_EXP, emit_scaled(l, tensor_operand(l, 1), log(base->numbers[0]), 0));
  give_result(l, 0, emit_broadcast(l, powers, declared_type(l, 0)));
}

/* With one operand, its halves along the last axis are the two. */
static int swiglu_operand(lowering *l, int i) {
  if (has_operand(l, 1)) return tensor_operand(l, i);
  const type *t = operand_type(l, 0);
  int axis = axis_of(l, -1, t->rank);
  return emit_slice(l, tensor_operand(l, 0), axis, i * t->dims[axis] / 2, (i + 1) * t->dims[axis] / 2);
}

static void swiglu(lowering *l, int is_gradient) {
  int x = swiglu_operand(l, 0), y = swiglu_operand(l, 1), gate = emit_map(l, OP_SILU, x);
  if (!is_gradient) {
    give_result(l, 0, product(l, gate, y));
    return;
  }
  int dz = tensor_operand(l, 2), both[] = {emit_binary(l, OP_SILU_GRAD, product(l, dz, y), x), NO_VALUE};
  both[1] = product(l, dz, gate);
  if (!has_operand(l, 1)) both[0] = emit_concat(l, both, 2, type_of(l, x)->rank - 1);
  for (int i = 0; i < 2; i++)
    if (is_wanted(l, i)) give_result(l, i, both[i]);
}

static int clipped(lowering *l, int first_bound) {
  attr least = attr_float("min", number_operand(l, first_bound, "min")),
       most = attr_float("max", number_operand(l, first_bound + 1, "max"));
  int x = tensor_operand(l, 0);
  return emit_cast(l, emit_op(l, OP_CLAMP, VALUES(emit_cast(l, x, DTYPE_F32)), SETTINGS(least, most), NULL),
                   type_of(l, x)->dtype);
}

static void clip(lowering *l, int is_gradient) {
  int y = clipped(l, 1 + is_gradient);
  if (is_gradient) {
    int is_inside = emit_op(l, OP_COMPARE, VALUES(y, tensor_operand(l, 0)), NO_SETTINGS, NULL);
    y = emit_where_positive(l, is_inside, tensor_operand(l, 1));
  }
  give_result(l, 0, y);
}

static void inverse(lowering *l, int is_gradient) {
  int x = tensor_operand(l, 0);
  give_result(l, 0,
              is_gradient ? product(l, tensor_operand(l, 1), emit_scaled(l, product(l, x, x), -1, 0))
                          : raised(l, x, -1));
}

const lowering_rule paddle_math_rules[] = {
    {"fill", fill_in_place, 0},
    {"exp_grad", function_grad, OP_EXP},
    {"erf_grad", function_grad, OP_ERF},
    {"sin_grad", function_grad, OP_SIN},
    {"cos_grad", function_grad, OP_COS},
    {"maximum_grad", extreme_grad, GT},
    {"minimum_grad", extreme_grad, LT},
    {"elementwise_pow", tensor_power, 0},
    {"elementwise_pow_grad", tensor_power_grad, 0},
    {"swiglu", swiglu, false},
    {"swiglu_grad", swiglu, true},
    {"clip", clip, false},
    {"clip_grad", clip, true},
    {"reciprocal", inverse, false},
    {"reciprocal_grad", inverse, true},
    {"add", binary, OP_ADD},
    {"subtract", binary, OP_SUB},
    {"multiply", binary, OP_MUL},
    {"divide", binary, OP_DIV},
    {"add_grad", binary_grad, OP_ADD},
    {"subtract_grad", binary_grad, OP_SUB},
    {"multiply_grad", binary_grad, OP_MUL},
    {"divide_grad", binary_grad, OP_DIV},
    {"add_n", add_all, OP_ADD},
    {"scale", scale, 0},
    {"relu", activation, OP_RELU},
    {"relu_grad", activation, OP_RELU_GRAD},
    {"tanh", activation, OP_TANH},
    {"tanh_grad", activation, OP_TANH_GRAD},
    {"silu", activation, OP_SILU},
    {"silu_grad", activation, OP_SILU_GRAD},
    {"swish", activation, OP_SILU},
    {"swish_grad", activation, OP_SILU_GRAD},
    {"gelu", activation, OP_GELU},
    {"gelu_grad", activation, OP_GELU_GRAD},
    {"softmax", activation, OP_SOFTMAX},
    {"softmax_grad", activation, OP_SOFTMAX_GRAD},
    {"log", activation, OP_LOG},
    {"log_grad", logarithm_grad, OP_DIV},
    {"sigmoid", same, OP_SIGMOID},
    {"exp", same, OP_EXP},
    {"erf", same, OP_ERF},
    {"sin", same, OP_SIN},
    {"cos", same, OP_COS},
    {"sigmoid_grad", sigmoid_grad, OP_MUL},
    {"pow", power, 0},
    {"pow_grad", power_grad, 0},
    {"square", power, 4},
    {"square_grad", power_grad, 4},
    {"sqrt", power, 1},
    {"sqrt_grad", root_grad, 1},
    {"rsqrt", power, -1},
    {"rsqrt_grad", root_grad, -1},
    {"greater_than", compare, GT},
    {"less_than", compare, LT},
    {"not_equal", compare, NE},
    {"less_equal", compare, LE},
    {"greater_equal", compare, GE},
    {"equal", compare, EQ},
    {"logical_and", logic, OP_MUL},
    {"logical_or", logic, OP_ADD},
    {"logical_not", logic, OP_SUB},
    {"bitwise_and", logic, OP_MUL},
    {"bitwise_or", logic, OP_ADD},
    {"bitwise_not", logic, OP_SUB},
    {"where", same, OP_WHERE},
    {"where_grad", where_grad, 1},
    {"maximum", same, OP_MAXIMUM},
    {"minimum", same, OP_MINIMUM},
    {"triu", triangle, 1},
    {"triu_grad", triangle, 1},
    {"tril", triangle, -1},
    {"tril_grad", triangle, -1},
    {"sum", reduce, OP_SUM},
    {"sum_grad", reduce_grad, OP_SUM},
    {"mean", reduce, OP_MEAN},
    {"mean_grad", reduce_grad, OP_MEAN},
    {"squared_l2_norm", squared_norm, OP_SUM},
    {0},
};
