/* Matrix products, norms, embeddings, dropout and the loss, and their gradients. */
#include <float.h>

#include "passes/paddle/lowering.h"

static int multiply(lowering *l, int a, bool transpose_a, int b, bool transpose_b) {
  return emit_op(l, OP_MATMUL, VALUES(a, b),
                 SETTINGS(attr_bool("transpose_a", transpose_a), attr_bool("transpose_b", transpose_b)),
                 NULL);
}

/* As a matrix whose columns are the axes from `first` on. */
static int folded(lowering *l, int x, int first) {
  const type *t = type_of(l, x);
  return emit_reshape(l, x,
                      &(type){.rank = 2, .dims = {type_extent(t, 0, first), type_extent(t, first, t->rank)}});
}

static int last_axis(const lowering *l, int x) { return axis_of(l, -1, type_of(l, x)->rank); }

static void matmul(lowering *l, int unused) {
  (void)unused;
  int x = tensor_operand(l, 0), y = tensor_operand(l, 1);
  give_result(
      l, 0, multiply(l, x, number_attr(l, "transpose_x", 0) != 0, y, number_attr(l, "transpose_y", 0) != 0));
}

static void matmul_grad(lowering *l, int unused) {
  (void)unused;
  int x = tensor_operand(l, 0), y = tensor_operand(l, 1), dy = tensor_operand(l, 2);
  bool flips_x = number_attr(l, "transpose_x", 0) != 0, flips_y = number_attr(l, "transpose_y", 0) != 0;
  if (type_of(l, x)->rank < 2 || type_of(l, y)->rank < 2) cannot_lower(l, "an operand is a vector");
  if (is_wanted(l, 0)) {
    int dx = flips_x ? multiply(l, y, flips_y, dy, true) : multiply(l, dy, false, y, !flips_y);
    give_result(l, 0, emit_sum_to(l, dx, operand_type(l, 0)));
  }
  if (!is_wanted(l, 1)) return;
  if (type_of(l, y)->rank == 2 && !flips_x) { /* one product, not one for each row of the batch */
    x = folded(l, x, last_axis(l, x));
    dy = folded(l, dy, last_axis(l, dy));
  }
  int dw = flips_y ? multiply(l, dy, true, x, flips_x) : multiply(l, x, !flips_x, dy, false);
  give_result(l, 1, emit_sum_to(l, dw, operand_type(l, 1)));
}

static int norm_rows(lowering *l, int operand) {
  int x = tensor_operand(l, operand);
  return folded(l, x, axis_of(l, number_attr(l, "begin_norm_axis", 1), type_of(l, x)->rank));
}

static int norm_vector(lowering *l, int operand, int rows, double fallback) {
  type row = {.dtype = type_of(l, rows)->dtype, .rank = 1, .dims = {type_of(l, rows)->dims[1]}};
  return has_operand(l, operand) ? emit_reshape(l, tensor_operand(l, operand), &row)
                                 : emit_filled(l, &row, fallback);
}

/* The mean and variance are left out: our gradient works them out again. */
static void layer_norm(lowering *l, int kind) {
  int x = norm_rows(l, 0), w = norm_vector(l, 1, x, 1), b = norm_vector(l, 2, x, 0);
  give_result(
      l, 0,
      emit_op(l, kind, VALUES(x, w, b), SETTINGS(attr_float("eps", number_attr(l, "epsilon", 1e-5))), NULL));
}

static void layer_norm_grad(lowering *l, int kind) {
  int x = norm_rows(l, 0), w = norm_vector(l, 1, x, 1), dy = norm_rows(l, 5);
  attr eps = attr_float("eps", number_attr(l, "epsilon", 1e-5));
  give_result(l, 0, emit_op(l, kind, VALUES(dy, x, w), &eps, 1, NULL));
  give_result(l, 1, emit_op(l, OP_LAYER_NORM_GRAD_WEIGHT, VALUES(dy, x), &eps, 1, NULL));
  give_result(l, 2, emit_sum_to(l, dy, type_of(l, w)));
}

/* x with one more axis, of size 1, at the end. */
static int as_column(lowering *l, int x) {
  type shape = *type_of(l, x);
  if (shape.rank == MAX_RANK) cannot_lower(l, "a tensor may have at most %d axes", MAX_RANK);
  shape.dims[shape.rank++] = 1;
  return emit_reshape(l, x, &shape);
}

static int without_padding(lowering *l, int ids, int rows) {
  double padding = number_attr(l, "padding_idx", -1);
  if (padding < 0) return rows;
  return emit_where_positive(l, emit_nonzero(l, emit_scaled(l, as_column(l, ids), 1, -padding)), rows);
}

static void embedding(lowering *l, int kind) {
  int ids = tensor_operand(l, 0);
  give_result(
      l, 0, without_padding(l, ids, emit_op(l, kind, VALUES(tensor_operand(l, 1), ids), NO_SETTINGS, NULL)));
}

static void embedding_grad(lowering *l, int kind) {
  int ids = tensor_operand(l, 0), dy = without_padding(l, ids, tensor_operand(l, 2));
  give_result(l, 0, emit_op(l, kind, VALUES(dy, ids), NO_SETTINGS, operand_type(l, 1)));
}

/* Our mask holds each element's factor, where Paddle's holds 0 or 1. */
static void dropout(lowering *l, int kind) {
  double rate = number_operand(l, 2, "p");
  bool upscales = op_string_is(l->op, "mode", "upscale_in_train"), tests = number_attr(l, "is_test", 0) != 0;
  int x = tensor_operand(l, 0), mask = emit_filled(l, type_of(l, x), upscales ? 1 : 1 - rate);
  const char *key =
      arena_format(l->out->store, "stage%d.%s", l->place.stage, l->m->values[l->op->first_result].name);
  if (!tests)
    mask = emit_op(l, kind, VALUES(mask), SETTINGS(attr_float("p", rate), attr_string("key", key)), NULL);
  give_result(l, 0, emit_binary(l, OP_MUL, x, mask));
  give_result(l, 1, mask);
}

static void dropout_grad(lowering *l, int kind) {
  int mask = tensor_operand(l, 0);
  give_result(l, 0, emit_binary(l, kind, tensor_operand(l, 1), mask));
}

/* Each row's weights on the classes, and whether the row counts. */
typedef struct targets {
  int weights, counts, checked_labels;
} targets;

static targets read_targets(lowering *l, int labels, const type *logits) {
  if (number_attr(l, "use_softmax", 1) == 0) cannot_lower(l, "use_softmax is false");
  if (axis_of(l, number_attr(l, "axis", -1), logits->rank) != logits->rank - 1)
    cannot_lower(l, "the classes are not on the last axis");
  if (number_attr(l, "soft_label", 0) != 0)
    return (targets){labels, emit_number(l, logits->dtype, 1), NO_VALUE};
  type column = *logits;
  column.dims[column.rank - 1] = 1;
  labels = emit_cast(l, emit_reshape(l, labels, &column), DTYPE_I64);
  targets t = {.counts = emit_nonzero(l, emit_scaled(l, labels, 1, -number_attr(l, "ignore_index", -100)))};
  int misses = emit_binary(l, OP_SUB, emit_positions(l, logits->dims[logits->rank - 1]), labels);
  t.weights = emit_scaled(l, emit_nonzero(l, misses), -1, 1);
  t.checked_labels = emit_where_positive(l, t.counts, labels);
  return t;
}

static int row_sums(lowering *l, int x) {
  type column = *type_of(l, x);
  column.dims[last_axis(l, x)] = 1;
  return emit_sum_to(l, x, &column);
}

static int floored_log(lowering *l, int x) { return emit_map(l, OP_LOG, emit_scaled(l, x, 1, FLT_MIN)); }

static int last_axis_softmax(lowering *l, int kind) {
  int x = tensor_operand(l, 0);
  if (axis_of(l, number_attr(l, "axis", -1), type_of(l, x)->rank) != last_axis(l, x))
    cannot_lower(l, "its axis is not the last");
  return emit_map(l, kind, x);
}

static void log_softmax(lowering *l, int kind) {
  give_result(l, 0, floored_log(l, last_axis_softmax(l, kind)));
}

/* The softmax of the logarithms is the softmax again. */
static void log_softmax_grad(lowering *l, int kind) {
  int chances = last_axis_softmax(l, kind), dy = tensor_operand(l, 1);
  give_result(l, 0, emit_binary(l, OP_SUB, dy, emit_binary(l, OP_MUL, chances, row_sums(l, dy))));
}

/* Paddle's loss has one entry a row, so our cross_entropy, which sums them, cannot stand in. */
static void cross_entropy(lowering *l, int kind) {
  int chances = emit_map(l, kind, tensor_operand(l, 0)), logs;
  const type *shape = type_of(l, chances);
  targets t = read_targets(l, tensor_operand(l, 1), shape);
  if (t.checked_labels == NO_VALUE) {
    logs = row_sums(l, emit_binary(l, OP_MUL, t.weights, floored_log(l, chances)));
  } else { /* looking the labels up in a table of zeros makes one out of range an error */
    int table = emit_filled(
        l, &(type){.dtype = shape->dtype, .rank = 2, .dims = {shape->dims[shape->rank - 1], 1}}, 0);
    int zeros = emit_op(l, OP_EMBEDDING, VALUES(table, t.checked_labels), NO_SETTINGS, NULL);
    logs = floored_log(l, row_sums(l, emit_binary(l, OP_MUL, t.weights, chances)));
    logs = emit_binary(l, OP_ADD, logs, emit_reshape(l, zeros, type_of(l, logs)));
  }
  give_result(l, 0, chances);
  give_result(l, 1, emit_where_positive(l, t.counts, emit_scaled(l, logs, -1, 0)));
}

static void cross_entropy_grad(lowering *l, int kind) {
  int chances = tensor_operand(l, 1);
  targets t = read_targets(l, tensor_operand(l, 0), type_of(l, chances));
  int dy = emit_where_positive(l, t.counts, tensor_operand(l, 2));
  give_result(l, 0, emit_binary(l, kind, emit_binary(l, OP_SUB, chances, t.weights), dy));
}

const lowering_rule paddle_layer_rules[] = {
    {"matmul", matmul, 0},
    {"matmul_grad", matmul_grad, 0},
    {"layer_norm", layer_norm, OP_LAYER_NORM},
    {"layer_norm_grad", layer_norm_grad, OP_LAYER_NORM_GRAD},
    {"embedding", embedding, OP_EMBEDDING},
    {"embedding_grad", embedding_grad, OP_EMBEDDING_GRAD},
    {"dropout", dropout, OP_DROPOUT},
    {"dropout_grad", dropout_grad, OP_MUL},
    {"log_softmax", log_softmax, OP_SOFTMAX},
    {"log_softmax_grad", log_softmax_grad, OP_SOFTMAX},
    {"cross_entropy_with_softmax", cross_entropy, OP_SOFTMAX},
    {"cross_entropy_with_softmax_grad", cross_entropy_grad, OP_MUL},
    {0},
};
