/* A stage that recomputes keeps only its inputs from forward to backward. Its backward pass starts with
 * copies of the forward ops that it needs, which run the same kernels on the same values, and so give the
 * same bits. */
#include "passes/autodiff/recompute.h"

/* Keeping a result this small costs no more than aligning it. */
enum { KEPT_BYTES = 64 };

static bool can_remake(const module *m, int v, int stage) {
  const op *o = value_op(m, v);
  return o->role == ROLE_FORWARD && o->stage == stage && op_is_repeatable(o) &&
         (!(o->traits & TRAIT_MADE_AT_USE) || o->kind == OP_CONSTANT) &&
         type_bytes(value_type(m, v)) > KEPT_BYTES;
}

static bool *find_remade_ops(arena *a, const module *m, const bool *stages) {
  bool *remade = arena_alloc(a, (size_t)m->op_count, sizeof *remade);
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    if (!remade[i] && (o->role != ROLE_BACKWARD || !stages[o->stage])) continue;
    for (int k = 0; k < o->arg_count; k++)
      if (can_remake(m, op_args(m, o)[k], o->stage)) remade[m->values[op_args(m, o)[k]].op] = true;
  }
  return remade;
}

void copy_into_backward(module *out, const module *m, const op *o, int *map, const char *suffix) {
  op header = *o;
  header.role = ROLE_BACKWARD;
  if (op_draws(o) && !op_attr(o, "key")) /* its random stream is named after its result */
    op_set_attr(out->store, &header, attr_string("key", m->values[o->first_result].name));
  module_copy_op(out, m, &header, map);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++)
    out->values[map[v]].name = arena_format(out->store, "%s@%s", m->values[v].name, suffix);
}

module *recompute(arena *store, const module *m, const bool *stages) {
  module *out = module_derive(store, m);
  arena *scratch = arena_new(store);
  const bool *remade = find_remade_ops(scratch, m, stages);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  int end = 0; /* of the forward ops whose stages' backward passes are still to come */
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (o->role == ROLE_FORWARD) end = i + 1;
    int start = end;
    while (o->role == ROLE_BACKWARD && start > 0 && m->ops[start - 1].stage >= o->stage) start--;
    for (int k = start; k < end; k++)
      if (remade[k]) copy_into_backward(out, m, &m->ops[k], map, "again");
    end = start;
    module_copy_op(out, m, o, map);
  }
  arena_free(scratch);
  return out;
}
