/* Gives every op a role. */
#include "passes/passes.h"

static role later_of(role a, role b) { return a > b ? a : b; }

/* An op is no earlier than what it uses; a receive waits for the earliest of its users. */
static void infer(arena *a, const module *m, role *roles) {
  int *earliest_user = arena_ints(a, (size_t)m->op_count, ROLE_UNSET);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    const int *args = op_args(m, o);
    roles[i] = o->traits & TRAIT_OPTIMIZER  ? ROLE_OPTIMIZE
               : o->traits & TRAIT_GRADIENT ? ROLE_BACKWARD
                                            : ROLE_FORWARD;
    for (int k = 0; k < o->arg_count; k++)
      if (args[k] != NO_VALUE) roles[i] = later_of(roles[i], roles[m->values[args[k]].op]);
    for (int k = 0; k < o->arg_count; k++) {
      int *earliest = args[k] == NO_VALUE ? NULL : &earliest_user[m->values[args[k]].op];
      if (earliest && (*earliest == ROLE_UNSET || roles[i] < *earliest)) *earliest = roles[i];
    }
  }
  for (int i = 0; i < m->op_count; i++)
    if (m->ops[i].traits & TRAIT_RECEIVES) roles[i] = later_of(roles[i], earliest_user[i]);
}

/* A run of unset ops takes the role of the next op that has one; at the end, of the last. */
role *find_roles(arena *a, const module *m) {
  role *roles = arena_alloc(a, (size_t)m->op_count, sizeof *roles);
  role next = ROLE_UNSET;
  for (int i = m->op_count - 1; i >= 0 && next == ROLE_UNSET; i--) next = m->ops[i].role;
  for (int i = m->op_count - 1; i >= 0; i--)
    roles[i] = next = m->ops[i].role == ROLE_UNSET ? next : m->ops[i].role;
  if (next == ROLE_UNSET) infer(a, m, roles);
  return roles;
}

module *tag_roles(arena *store, const module *m) {
  module *out = copy_module(store, m);
  const role *roles = find_roles(out->tables, m);
  for (int i = 0; i < out->op_count; i++) out->ops[i].role = roles[i];
  return out;
}
