/* Embeddings. */

#include "ir/ops/rules.h"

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

static void shape_of_embedding_grad(shape_call *call) {
  type dy = looked_up(call, call->given[0]);
  need_float(call, 0, 0);
  need_type(call, 0, &dy);
}

DEFINE_OP(EMBEDDING_GRAD, "embedding_grad", 2, 2, 1, .traits = TRAITS_OF_WEIGHT_GRAD | TRAIT_TYPED,
          .infer = shape_of_embedding_grad);

static void gradient_of_own_rows(backward_pass *b, int dy) {
  give_op(b, 0, backward_alike(b, OP_OWN_ROWS_GRAD), VALUES(dy, forward_arg(b, 1)));
}

DEFINE_OP(OWN_ROWS, "own_rows", 2, 2, 1, .traits = TRAIT_MESH, .attrs = short_shard_attrs,
          .infer = shape_of_embedding, .gradient = gradient_of_own_rows);

DEFINE_OP(OWN_ROWS_GRAD, "own_rows_grad", 2, 2, 1, .traits = TRAIT_MESH | TRAITS_OF_WEIGHT_GRAD | TRAIT_TYPED,
          .attrs = short_shard_attrs, .infer = shape_of_embedding_grad);
