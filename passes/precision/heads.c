#include "passes/precision/heads.h"

#include "ir/build.h"
#include "ir/ops/losses.h"

static bool is_large_head(const module *m, const op *o) {
  bool is_linear = o->kind == OP_LINEAR || (o->kind == OP_MATMUL && op_bool(o, "transpose_b") &&
                                            !op_bool(o, "transpose_a") && arg_type(m, o, 1)->rank == 2);
  const type *logits = is_linear ? result_type(m, o, 0) : NULL;
  if (!logits || logits->dtype != arg_type(m, o, 0)->dtype ||
      (logits->dtype != DTYPE_F32 && logits->dtype != DTYPE_BF16))
    return false;
  return count_head_chunks(type_extent(logits, 0, logits->rank - 1), logits->dims[logits->rank - 1]) > 1;
}

/* Marks each loss that is its head's only user, with no stage mark between them, and that head. */
static bool *find_fused(arena *a, const module *m) {
  int *users = arena_ints(a, (size_t)m->value_count, 0), *stages = arena_ints(a, (size_t)m->op_count, 0);
  for (int i = 0, stage = 0; i < m->op_count; i++) {
    stages[i] = stage = m->ops[i].stage == NO_STAGE ? stage : m->ops[i].stage;
    for (int k = 0; k < m->ops[i].arg_count; k++) users[op_args(m, &m->ops[i])[k]]++;
  }
  bool *fused = NULL;
  for (int i = 0; i < m->op_count; i++) {
    if (m->ops[i].kind != OP_CROSS_ENTROPY && m->ops[i].kind != OP_CLASS_TERMS) continue;
    int logits = op_args(m, &m->ops[i])[0], head = m->values[logits].op;
    if (users[logits] != 1 || stages[head] != stages[i] || !is_large_head(m, &m->ops[head]) ||
        result_type(m, &m->ops[i], 0)->dtype != DTYPE_F32)
      continue;
    if (!fused) fused = arena_alloc(a, (size_t)m->op_count, sizeof *fused);
    fused[i] = fused[head] = true;
  }
  return fused;
}

static void add_fused(module *out, const module *m, const op *loss, int *map) {
  const op *head = value_op(m, op_args(m, loss)[0]);
  const int *factors = op_args(m, head);
  const value *results = &m->values[loss->first_result];
  op header =
      op_with(out, op_like(OP_HEAD_TERMS, head), attr_int("ignore_index", op_int(loss, "ignore_index")));
  bool is_whole = loss->kind == OP_CROSS_ENTROPY;
  header =
      op_with(out, header, attr_int("size", is_whole ? arg_type(m, head, 1)->dims[0] : op_int(loss, "size")));
  header.stage = head->stage > loss->stage ? head->stage : loss->stage;
  const char *names[] = {results[0].name, results[is_whole].name};
  decomposition d = {out, *loss, NULL, names, &map[loss->first_result], 0};
  op zero = op_with(out, op_like(OP_CONSTANT, loss), attr_int("value", 0));
  int first = is_whole ? spell_as(&d, zero, NULL, 0, &(type){.dtype = DTYPE_I64, .rank = 1, .dims = {1}})
                       : map[op_args(m, loss)[2]];
  int args[] = {map[factors[0]], map[factors[1]], map[op_args(m, loss)[1]], first,
                map[factors[head->arg_count - 1]]};
  const char *name = is_whole ? arena_format(out->store, "%s@terms", names[0]) : names[0];
  int terms = map[loss->first_result] = build_value(out, header, args, head->arg_count + 2, name, NULL);
  if (is_whole) spell_loss_of_terms(&d, terms, args[2], results[1].type->dtype);
}

module *fuse_heads(arena *store, const module *m) {
  arena *scratch = arena_new(store);
  const bool *fused = find_fused(scratch, m);
  module *out = fused ? module_derive(store, m) : NULL;
  int *map = fused ? arena_ints(scratch, (size_t)m->value_count, NO_VALUE) : NULL;
  for (int i = 0; fused && i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (!fused[i])
      module_copy_op(out, m, o, map);
    else if (o->kind != OP_LINEAR && o->kind != OP_MATMUL)
      add_fused(out, m, o, map);
  }
  arena_free(scratch);
  return out;
}
