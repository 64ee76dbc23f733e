/* Ops that take ids: embeddings and the cross-entropy. */

#include "ir/ops/rules.h"

static const type *need_ids(const shape_call *call, int i) {
  const type *ids = operand(call, i);
  if (dtype_is_float(ids->dtype) || ids->dtype == DTYPE_BOOL)
    refuse(call, "%s, but must hold integers", describe_operand(call, i));
  return ids;
}

static type looked_up(const shape_call *call, const type *table) {
  type rows = *need_ids(call, 1);
  if (table->rank != 2)
    refuse(call, "the table is %s, but must be [rows, width]", describe_type(call->m->store, table));
  if (rows.rank == MAX_RANK) refuse(call, "a tensor may have at most %d axes", MAX_RANK);
  rows.dtype = table->dtype;
  rows.dims[rows.rank++] = table->dims[1];
  return rows;
}

static void shape_of_embedding(shape_call *call) {
  call->results[0] = looked_up(call, need_float(call, 0, 0));
}

static void gradient_of_embedding(backward_pass *b, int dy) {
  give_op(b, 0, backward_op(b, OP_EMBEDDING_GRAD), VALUES(dy, forward_arg(b, 1)));
}

static int64_t labels_of_embedding(const shard_site *s, int tensor, int axis) {
  if (tensor == 0) return axis == 1 ? COLUMNS : INNER;
  if (tensor == THE_RESULT && is_last_axis(s, tensor, axis)) return COLUMNS;
  return site_type(s, tensor)->dims[axis] % s->line.ranks ? NO_LABEL : axis; /* padding is no id */
}

static int emit_embedding(shard_site *s) {
  op header = *s->op;
  if (s->result == SPREAD_PARTIAL)
    header =
        op_with(s->out, op_across(s->out->store, OP_OWN_ROWS, s->op, s->line), attr_int("size", s->size));
  return build_value(s->out, header, s->args, 2, s->name, NULL);
}

DEFINE_OP(EMBEDDING, "embedding", 2, 2, 1, .infer = shape_of_embedding, .gradient = gradient_of_embedding,
          .sharding = {labels_of_embedding, emit_embedding, RULE_SUMS | RULE_PADDED});

/* Checks logits and labels, which are the arguments from `first` on. Returns the loss's type. */
static type check_labels(const shape_call *call, int first) {
  type labels = *need_float(call, first, 1), loss = {.dtype = labels.dtype};
  labels.rank--;
  if (!type_same_shape(need_ids(call, first + 1), &labels))
    refuse(call, "%s and %s, but the labels must have the logits' shape without its last axis",
           describe_operand(call, first), describe_operand(call, first + 1));
  return loss;
}

static void shape_of_cross_entropy(shape_call *call) {
  call->results[0] = check_labels(call, 0);
  bool whole_count = call->given && call->given[1]->dtype == DTYPE_I64;
  call->results[1] = (type){.dtype = whole_count ? DTYPE_I64 : DTYPE_F32};
}

static void gradient_of_cross_entropy(backward_pass *b, int dy) {
  give_op(b, 0, backward_alike(b, OP_CROSS_ENTROPY_GRAD), VALUES(dy, forward_arg(b, 0), forward_arg(b, 1)));
}

static int64_t labels_of_cross_entropy(const shard_site *s, int tensor, int axis) {
  return tensor == 0 && is_last_axis(s, tensor, axis) ? NO_LABEL : axis;
}

static const attr_spec loss_attrs[] = {OPTIONAL("ignore_index", ATTR_INT, -100), {0}};

DEFINE_OP(CROSS_ENTROPY, "cross_entropy", 2, 2, 2, .attrs = loss_attrs, .infer = shape_of_cross_entropy,
          .gradient = gradient_of_cross_entropy, .sharding = {labels_of_cross_entropy, NULL, RULE_SUMS});

static void shape_of_embedding_grad(shape_call *call) {
  type dy = looked_up(call, call->given[0]);
  need_float(call, 0, 0);
  need_type(call, 0, &dy);
}

DEFINE_OP(EMBEDDING_GRAD, "embedding_grad", 2, 2, 1, .traits = TRAITS_OF_WEIGHT_GRAD | TRAIT_TYPED,
          .infer = shape_of_embedding_grad);

static void shape_of_cross_entropy_grad(shape_call *call) {
  type loss = check_labels(call, 1);
  need_type(call, 0, &loss);
  call->results[0] = *operand(call, 1);
}

DEFINE_OP(CROSS_ENTROPY_GRAD, "cross_entropy_grad", 3, 3, 1, .traits = TRAITS_OF_GRAD, .attrs = loss_attrs,
          .infer = shape_of_cross_entropy_grad);

static void gradient_of_own_rows(backward_pass *b, int dy) {
  give_op(b, 0, backward_alike(b, OP_OWN_ROWS_GRAD), VALUES(dy, forward_arg(b, 1)));
}

DEFINE_OP(OWN_ROWS, "own_rows", 2, 2, 1, .traits = TRAIT_MESH, .attrs = short_shard_attrs,
          .infer = shape_of_embedding, .gradient = gradient_of_own_rows);

DEFINE_OP(OWN_ROWS_GRAD, "own_rows_grad", 2, 2, 1, .traits = TRAIT_MESH | TRAITS_OF_WEIGHT_GRAD | TRAIT_TYPED,
          .attrs = short_shard_attrs, .infer = shape_of_embedding_grad);
