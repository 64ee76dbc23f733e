#include "passes/cutting/repeat.h"

#include "passes/autodiff/recompute.h"
#include "passes/cutting/phases.h"

typedef struct repeater {
  const module *m;
  const role *roles;
  const int *stages;
  module *out;
  role *out_roles;
  int *out_stages;
  int *first, *again; /* for each value, its copies in `out`, or NO_VALUE */
  int *args;          /* of the op being copied */
  int *waiting;       /* a stack of ops */
} repeater;

static bool is_repeated(const repeater *r, int v, int stage) {
  if (v == NO_VALUE) return false;
  int i = r->m->values[v].op;
  const op *o = &r->m->ops[i];
  return r->roles[i] == ROLE_FORWARD && r->stages[i] == stage && o->arg_count && op_is_repeatable(o) &&
         !is_made_at_use(r->m, o);
}

static void append(repeater *r, int i, role phase) {
  const op *o = &r->m->ops[i];
  for (const int *v = op_args(r->m, o); v < op_args(r->m, o) + o->arg_count; v++)
    if (*v != NO_VALUE)
      r->args[*v] = phase == ROLE_BACKWARD && is_repeated(r, *v, r->stages[i]) ? r->again[*v] : r->first[*v];
  r->out_roles[r->out->op_count] = phase;
  r->out_stages[r->out->op_count] = r->stages[i];
  bool repeats = phase != r->roles[i];
  if (repeats)
    copy_into_backward(r->out, r->m, o, r->args, "again");
  else
    module_copy_op(r->out, r->m, o, r->args);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++)
    (repeats ? r->again : r->first)[v] = r->args[v];
}

static int find_missing_maker(const repeater *r, int i) {
  const op *o = &r->m->ops[i];
  for (const int *v = op_args(r->m, o); v < op_args(r->m, o) + o->arg_count; v++)
    if (is_repeated(r, *v, r->stages[i]) && r->again[*v] == NO_VALUE) return r->m->values[*v].op;
  return NO_OP;
}

static void append_backward(repeater *r, int i) {
  int depth = 0;
  r->waiting[depth++] = i;
  while (depth) {
    int maker = find_missing_maker(r, r->waiting[depth - 1]);
    if (maker == NO_OP)
      append(r, r->waiting[--depth], ROLE_BACKWARD);
    else
      r->waiting[depth++] = maker;
  }
}

const module *repeat_forward_ops(arena *store, const module *m, const role **roles, const int **stages) {
  arena *scratch = arena_new(store);
  size_t ops = (size_t)m->op_count, values = (size_t)m->value_count;
  repeater r = {.m = m,
                .roles = *roles,
                .stages = *stages,
                .out = module_derive(store, m),
                .out_roles = arena_alloc(store, 2 * ops, sizeof(role)),
                .out_stages = arena_ints(store, 2 * ops, NO_STAGE),
                .first = arena_ints(scratch, values, NO_VALUE),
                .again = arena_ints(scratch, values, NO_VALUE),
                .args = arena_ints(scratch, values, NO_VALUE),
                .waiting = arena_ints(scratch, ops, NO_OP)};
  for (int i = 0; i < m->op_count; i++)
    if (r.roles[i] == ROLE_BACKWARD)
      append_backward(&r, i);
    else
      append(&r, i, r.roles[i]);
  arena_free(scratch);
  *roles = r.out_roles;
  *stages = r.out_stages;
  return r.out;
}
