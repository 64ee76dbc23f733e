/* One gradient rule for each op. A rule runs only if some argument wants a gradient. */
#include <math.h>

#include "ir/mesh_ops.h"
#include "ir/ops/geometry.h"
#include "passes/autodiff/gradient.h"

static op plain(const backward_pass *b, op_kind kind) { return op_like(kind, &b->forward); }

/* With the forward op's attributes. */
static op alike(const backward_pass *b, op_kind kind) {
  op header = plain(b, kind);
  header.attrs = b->forward.attrs;
  header.attr_count = b->forward.attr_count;
  return header;
}

static op with(const backward_pass *b, op header, attr added) {
  op_set_attr(b->m->store, &header, added);
  return header;
}

static const type *forward_type(const backward_pass *b, int i) { return value_type(b->m, forward_arg(b, i)); }

/* A value on the way to argument i's gradient. */
static int step(backward_pass *b, int i, op header, const int *args, int arg_count) {
  return build_value(b->m, header, args, arg_count, gradient_name(b, i), NULL);
}

static int scaled(backward_pass *b, int i, int v, double by) {
  return step(b, i, with(b, plain(b, OP_SCALE), attr_float("by", by)), VALUES(v));
}

static int reshaped(backward_pass *b, int i, int v, const type *shape) {
  if (type_same_shape(value_type(b->m, v), shape)) return v;
  attr dims = attr_ints(b->m->store, "shape", shape->dims, shape->rank);
  return step(b, i, with(b, plain(b, OP_RESHAPE), dims), VALUES(v));
}

static void of_linear(backward_pass *b, int dy) {
  give_op(b, 0, plain(b, OP_LINEAR_GRAD), VALUES(dy, forward_arg(b, 1)));
  give_op(b, 1, plain(b, OP_LINEAR_GRAD_WEIGHT), VALUES(dy, forward_arg(b, 0)));
  give(b, 2, dy);
}

typedef struct factor {
  int value;
  bool transposed;
} factor;

static factor flipped(factor f) { return (factor){f.value, !f.transposed}; }

/* Gives argument i the product left * right, or its transpose where the argument was used transposed. */
static void give_product(backward_pass *b, int i, factor left, factor right, bool transposed,
                         const type *matrix) {
  factor first = transposed ? flipped(right) : left, second = transposed ? flipped(left) : right;
  op header = plain(b, OP_MATMUL);
  if (first.transposed) header = with(b, header, attr_bool("transpose_a", true));
  if (second.transposed) header = with(b, header, attr_bool("transpose_b", true));
  int g = step(b, i, header, VALUES(first.value, second.value));
  if (forward_type(b, i)->rank == 1) {
    if (!type_same_shape(value_type(b->m, g), matrix))
      g = build_value(b->m, plain(b, OP_SUM_TO), VALUES(g), gradient_name(b, i), matrix);
    g = reshaped(b, i, g, forward_type(b, i));
  }
  give(b, i, g);
}

static void of_matmul(backward_pass *b, int dy) {
  matmul_geometry g = matmul_geometry_of(&b->forward, forward_type(b, 0), forward_type(b, 1));
  type whole = *value_type(b->m, dy);
  whole.rank = g.a.rank > g.b.rank ? g.a.rank : g.b.rank;
  whole.dims[whole.rank - 2] = g.rows;
  whole.dims[whole.rank - 1] = g.columns;
  factor d = {reshaped(b, 0, dy, &whole), false};
  if (wants_gradient(b, 0)) {
    factor right = {reshaped(b, 0, forward_arg(b, 1), &g.b), !g.transpose_b};
    give_product(b, 0, d, right, g.transpose_a, &g.a);
  }
  if (!wants_gradient(b, 1)) return;
  int x = reshaped(b, 1, forward_arg(b, 0), &g.a);
  if (forward_type(b, 1)->rank == 2 && !g.transpose_a) /* a weight: one product over the whole batch */
    give_op(b, 1, plain(b, OP_LINEAR_GRAD_WEIGHT),
            VALUES(g.transpose_b ? d.value : x, g.transpose_b ? x : d.value));
  else
    give_product(b, 1, (factor){x, !g.transpose_a}, d, g.transpose_b, &g.b);
}

/* Also of broadcast. */
static void of_add(backward_pass *b, int dy) {
  give(b, 0, dy);
  give(b, 1, dy);
}

static void of_sub(backward_pass *b, int dy) {
  give(b, 0, dy);
  if (wants_gradient(b, 1)) give(b, 1, scaled(b, 1, dy, -1));
}

static void of_mul(backward_pass *b, int dy) {
  for (int i = 0; i < 2; i++)
    if (wants_gradient(b, i)) give(b, i, step(b, i, plain(b, OP_MUL), VALUES(dy, forward_arg(b, 1 - i))));
}

static void of_div(backward_pass *b, int dy) {
  int quotient = step(b, 0, plain(b, OP_DIV), VALUES(dy, forward_arg(b, 1)));
  give(b, 0, quotient);
  if (!wants_gradient(b, 1)) return;
  give(b, 1, scaled(b, 1, step(b, 1, plain(b, OP_MUL), VALUES(quotient, b->forward.first_result)), -1));
}

static void of_scale(backward_pass *b, int dy) { give_op(b, 0, alike(b, OP_SCALE), VALUES(dy)); }

static void from_input(backward_pass *b, op_kind kind, int dy) {
  give_op(b, 0, alike(b, kind), VALUES(dy, forward_arg(b, 0)));
}

static void from_result(backward_pass *b, op_kind kind, int dy) {
  give_op(b, 0, alike(b, kind), VALUES(dy, b->forward.first_result));
}

static void of_relu(backward_pass *b, int dy) { from_result(b, OP_RELU_GRAD, dy); }
static void of_silu(backward_pass *b, int dy) { from_input(b, OP_SILU_GRAD, dy); }
static void of_tanh(backward_pass *b, int dy) { from_result(b, OP_TANH_GRAD, dy); }
static void of_gelu(backward_pass *b, int dy) { from_input(b, OP_GELU_GRAD, dy); }
static void of_softmax(backward_pass *b, int dy) { from_result(b, OP_SOFTMAX_GRAD, dy); }

static void give_times(backward_pass *b, int dy, int slope) {
  give_op(b, 0, plain(b, OP_MUL), VALUES(dy, slope));
}

static void of_exp(backward_pass *b, int dy) { give_times(b, dy, b->forward.first_result); }
static void of_log(backward_pass *b, int dy) {
  give_op(b, 0, plain(b, OP_DIV), VALUES(dy, forward_arg(b, 0)));
}

/* 1 - y would cancel where y is near 1, and sigmoid(-x) does not. */
static void of_sigmoid(backward_pass *b, int dy) {
  int rest = step(b, 0, plain(b, OP_SIGMOID), VALUES(scaled(b, 0, forward_arg(b, 0), -1)));
  give_times(b, dy, step(b, 0, plain(b, OP_MUL), VALUES(b->forward.first_result, rest)));
}

static void of_erf(backward_pass *b, int dy) {
  int square = step(b, 0, plain(b, OP_MUL), VALUES(forward_arg(b, 0), forward_arg(b, 0)));
  int bell = step(b, 0, plain(b, OP_EXP), VALUES(scaled(b, 0, square, -1)));
  give_times(b, dy, scaled(b, 0, bell, M_2_SQRTPI));
}

static void of_pow(backward_pass *b, int dy) {
  double exponent = op_float(&b->forward, "exponent");
  attr lower = attr_float("exponent", exponent == 0 ? 0 : exponent - 1);
  give_times(b, dy,
             scaled(b, 0, step(b, 0, with(b, plain(b, OP_POW), lower), VALUES(forward_arg(b, 0))), exponent));
}

static void of_masked_fill(backward_pass *b, int dy) {
  give(b, 0,
       step(b, 0, with(b, plain(b, OP_MASKED_FILL), attr_int("value", 0)), VALUES(dy, forward_arg(b, 1))));
}

static void of_norm(backward_pass *b, int dy, op_kind for_input, op_kind for_weight) {
  give_op(b, 0, alike(b, for_input), VALUES(dy, forward_arg(b, 0), forward_arg(b, 1)));
  give_op(b, 1, alike(b, for_weight), VALUES(dy, forward_arg(b, 0)));
  give(b, 2, dy);
}

static void of_layer_norm(backward_pass *b, int dy) {
  of_norm(b, dy, OP_LAYER_NORM_GRAD, OP_LAYER_NORM_GRAD_WEIGHT);
}
static void of_rms_norm(backward_pass *b, int dy) {
  of_norm(b, dy, OP_RMS_NORM_GRAD, OP_RMS_NORM_GRAD_WEIGHT);
}

static void of_embedding(backward_pass *b, int dy) {
  give_op(b, 0, plain(b, OP_EMBEDDING_GRAD), VALUES(dy, forward_arg(b, 1)));
}

static void of_attention(backward_pass *b, int dy) {
  const char *names[3];
  int args[4] = {dy};
  for (int i = 0; i < 3; i++) {
    names[i] = gradient_name(b, i);
    args[i + 1] = forward_arg(b, i);
  }
  int first = build_op(b->m, &(op_draft){alike(b, OP_ATTENTION_GRAD), args, 4, names, 3, NULL});
  for (int i = 0; i < 3; i++) give(b, i, first + i);
}

static void of_reshape(backward_pass *b, int dy) { give(b, 0, reshaped(b, 0, dy, forward_type(b, 0))); }

static void of_transpose(backward_pass *b, int dy) {
  int rank = forward_type(b, 0)->rank;
  int64_t inverse[MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) inverse[transpose_source_axis(&b->forward, i)] = i;
  give_op(b, 0, with(b, plain(b, OP_TRANSPOSE), attr_ints(b->m->store, "perm", inverse, rank)), VALUES(dy));
}

static void of_slice(backward_pass *b, int dy) {
  const type *x = forward_type(b, 0);
  give_slice(b, dy, op_axis(&b->forward, x), slice_start(&b->forward, x));
}

/* Also of pad, whose one argument begins at its `start`. */
static void of_concat(backward_pass *b, int dy) {
  int axis = op_axis(&b->forward, forward_type(b, 0));
  int64_t start = op_int(&b->forward, "start");
  for (int i = 0; i < b->forward.arg_count; i++) {
    int64_t end = start + forward_type(b, i)->dims[axis];
    attr range[] = {attr_int("axis", axis), attr_int("start", start), attr_int("end", end)};
    op slice = plain(b, OP_SLICE);
    slice.attrs = arena_copy(b->m->store, range, 3, sizeof *range);
    slice.attr_count = 3;
    if (end > start)
      give_op(b, i, slice, VALUES(dy));
    else /* a slice cannot be empty */
      give_op(b, i, with(b, plain(b, OP_CONSTANT), attr_int("value", 0)), NULL, 0);
    start = end;
  }
}

static void of_sum(backward_pass *b, int dy) {
  type kept = reduced_shape(&b->forward, forward_type(b, 0));
  if (type_count(&kept) != 1 || value_type(b->m, dy)->rank) dy = reshaped(b, 0, dy, &kept);
  give_op(b, 0, plain(b, OP_BROADCAST), VALUES(dy));
}

static void of_mean(backward_pass *b, int dy) {
  double inputs = (double)type_count(forward_type(b, 0)), outputs = (double)type_count(value_type(b->m, dy));
  of_sum(b, scaled(b, 0, dy, inputs > 0 ? outputs / inputs : 0));
}

static void of_cast(backward_pass *b, int dy) {
  give_op(b, 0, with(b, plain(b, OP_CAST), attr_string("to", dtype_name(forward_type(b, 0)->dtype))),
          VALUES(dy));
}

/* The same mask, on the gradient. */
static void of_dropout(backward_pass *b, int dy) {
  op header = alike(b, OP_DROPOUT);
  if (!op_attr(&header, "key"))
    header = with(b, header, attr_string("key", b->m->values[b->forward.first_result].name));
  give_op(b, 0, header, VALUES(dy));
}

static void of_cross_entropy(backward_pass *b, int dy) {
  give_op(b, 0, alike(b, OP_CROSS_ENTROPY_GRAD), VALUES(dy, forward_arg(b, 0), forward_arg(b, 1)));
}

static void of_route(backward_pass *b, int dy) {
  give_op(b, 0, with(b, plain(b, OP_ROUTE_GRAD), *op_attr(&b->forward, "capacity")),
          VALUES(dy, b->forward.first_result + 1));
}

/* Dispatch and combine are each other's transposes, with the same slots and gates. */
static void give_transposed(backward_pass *b, op header, int dy, int buffer, int tokens) {
  int slots = forward_arg(b, 1), args[] = {dy, slots, forward_arg(b, b->forward.arg_count - 1)};
  give_op(b, 0, header, args, b->forward.arg_count);
  give_op(b, 2, plain(b, OP_COMBINE_GRAD_GATES), VALUES(buffer, slots, tokens));
}

static void of_dispatch(backward_pass *b, int dy) {
  give_transposed(b, plain(b, OP_COMBINE), dy, dy, forward_arg(b, 0));
}

static void of_combine(backward_pass *b, int dy) {
  op header = with(b, plain(b, OP_DISPATCH), attr_int("experts", forward_type(b, 0)->dims[0]));
  give_transposed(b, with(b, header, attr_int("capacity", forward_type(b, 0)->dims[1])), dy,
                  forward_arg(b, 0), dy);
}

static void of_own_rows(backward_pass *b, int dy) {
  give_op(b, 0, alike(b, OP_OWN_ROWS_GRAD), VALUES(dy, forward_arg(b, 1)));
}

static void of_redistribute(backward_pass *b, int dy) {
  const op *o = &b->forward;
  int from = spread_of_gradient(redistributed_to(o)), to = spread_of_gradient(redistributed_from(o));
  give_op(b, 0, op_redistribute(b->m->store, o, op_line(o), from, to), VALUES(dy));
}

static void of_pack_shard(backward_pass *b, int dy) {
  give_op(b, 0, alike(b, b->forward.kind == OP_PACK_SHARD ? OP_UNPACK_SHARD : OP_PACK_SHARD), VALUES(dy));
}

static int gradient_or_zeros(backward_pass *b, int v) {
  int g = gradient_of(b, v);
  if (g != NO_VALUE) return g;
  const char *name = arena_format(b->m->store, "%s@zeros", b->m->values[v].name);
  return build_value(b->m, with(b, plain(b, OP_CONSTANT), attr_int("value", 0)), NULL, 0, name,
                     value_type(b->m, v));
}

/* NAME_grad(arguments, results, a gradient for each float result) gives a gradient for each float argument.
 */
static void of_opaque(backward_pass *b, int dy) {
  (void)dy;
  size_t arg_count = (size_t)b->forward.arg_count;
  int *args = arena_ints(b->scratch, arg_count + 2 * (size_t)b->forward.result_count, NO_VALUE);
  const char **names = arena_alloc(b->scratch, arg_count, sizeof *names);
  const type **types = arena_alloc(b->scratch, arg_count, sizeof *types);
  op_draft draft = {alike(b, OP_OPAQUE), args, 0, names, 0, types};
  draft.header.name = arena_format(b->m->store, "%s_grad", b->forward.name);
  draft.header.traits |= TRAIT_GRADIENT;
  for (int i = 0; i < b->forward.arg_count; i++) {
    args[draft.arg_count++] = forward_arg(b, i);
    if (!dtype_is_float(forward_type(b, i)->dtype)) continue;
    names[draft.result_count] = gradient_name(b, i);
    types[draft.result_count++] = forward_type(b, i);
  }
  int first = b->forward.first_result, end = first + b->forward.result_count;
  for (int v = first; v < end; v++) args[draft.arg_count++] = v;
  for (int v = first; v < end; v++)
    if (dtype_is_float(value_type(b->m, v)->dtype)) args[draft.arg_count++] = gradient_or_zeros(b, v);
  int g = build_op(b->m, &draft);
  for (int i = 0; i < b->forward.arg_count; i++)
    if (dtype_is_float(forward_type(b, i)->dtype)) give(b, i, g++);
}

gradient_rule *gradient_rule_of(op_kind kind) {
  static gradient_rule *const rules[OP_KIND_COUNT] = {
      [OP_OPAQUE] = of_opaque,
      [OP_LINEAR] = of_linear,
      [OP_MATMUL] = of_matmul,
      [OP_ADD] = of_add,
      [OP_SUB] = of_sub,
      [OP_MUL] = of_mul,
      [OP_DIV] = of_div,
      [OP_SCALE] = of_scale,
      [OP_RELU] = of_relu,
      [OP_SILU] = of_silu,
      [OP_TANH] = of_tanh,
      [OP_GELU] = of_gelu,
      [OP_SIGMOID] = of_sigmoid,
      [OP_EXP] = of_exp,
      [OP_LOG] = of_log,
      [OP_ERF] = of_erf,
      [OP_POW] = of_pow,
      [OP_MASKED_FILL] = of_masked_fill,
      [OP_SOFTMAX] = of_softmax,
      [OP_LAYER_NORM] = of_layer_norm,
      [OP_RMS_NORM] = of_rms_norm,
      [OP_EMBEDDING] = of_embedding,
      [OP_ATTENTION] = of_attention,
      [OP_RESHAPE] = of_reshape,
      [OP_TRANSPOSE] = of_transpose,
      [OP_SLICE] = of_slice,
      [OP_CONCAT] = of_concat,
      [OP_SUM] = of_sum,
      [OP_MEAN] = of_mean,
      [OP_CAST] = of_cast,
      [OP_DROPOUT] = of_dropout,
      [OP_CROSS_ENTROPY] = of_cross_entropy,
      [OP_ROUTE] = of_route,
      [OP_DISPATCH] = of_dispatch,
      [OP_COMBINE] = of_combine,
      [OP_OWN_ROWS] = of_own_rows,
      [OP_RESHARD] = of_reshape,
      [OP_DIST_RESHAPE] = of_reshape,
      [OP_REDISTRIBUTE] = of_redistribute,
      [OP_PACK_SHARD] = of_pack_shard,
      [OP_UNPACK_SHARD] = of_pack_shard,
      [OP_BROADCAST] = of_add,
      [OP_PAD] = of_concat,
  };
  return rules[kind];
}
