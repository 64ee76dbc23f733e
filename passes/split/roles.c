/* Gives every op a role. */
#include <string.h>

#include "passes/split/roles.h"

#include "ir/paddle/dialect.h"

static role later_of(role a, role b) { return a > b ? a : b; }

typedef struct buffers {
  int *of_value; /* the value whose storage it has: an in-place result has its operand's */
  role *writer;  /* for each, the latest role that has changed it in place */
} buffers;

/* What the backward pass adds to a lasting buffer is whole only once a step, so an op that then uses it with
 * no gradient of its own belongs to the optimizer. */
static role role_from_args(const module *m, const op *o, const role *roles, buffers b) {
  role own = o->traits & TRAIT_OPTIMIZER  ? ROLE_OPTIMIZE
             : o->traits & TRAIT_GRADIENT ? ROLE_BACKWARD
                                          : ROLE_FORWARD;
  role of_sums = ROLE_FORWARD;
  for (int k = 0; k < o->arg_count; k++) {
    int v = op_args(m, o)[k];
    if (v == NO_VALUE) continue;
    role writer = b.writer[b.of_value[v]];
    if (writer > ROLE_FORWARD && m->dialect->persists(m, b.of_value[v]))
      of_sums = later_of(of_sums, writer);
    else
      own = later_of(own, later_of(writer, roles[m->values[v].op]));
  }
  return own == ROLE_FORWARD && of_sums > ROLE_FORWARD ? ROLE_OPTIMIZE : later_of(own, of_sums);
}

/* An op is no earlier than what it uses; a receive waits for the earliest of its users. */
static void infer(arena *a, const module *m, int seed, role *roles) {
  int *earliest_user = arena_ints(a, (size_t)m->op_count, ROLE_UNSET);
  buffers b = {arena_ints(a, (size_t)m->value_count, 0),
               arena_alloc(a, (size_t)m->value_count, sizeof(role))};
  for (int v = 0; v < m->value_count; v++) b.of_value[v] = v;
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    const int *args = op_args(m, o);
    roles[i] = i == seed ? ROLE_BACKWARD : role_from_args(m, o, roles, b);
    if (is_paddle(m) && paddle_works_in_place(o) && args[0] != NO_VALUE) {
      b.writer[b.of_value[args[0]]] = roles[i];
      if (o->result_count) b.of_value[o->first_result] = b.of_value[args[0]];
    }
    for (int k = 0; k < o->arg_count; k++) {
      int *earliest = args[k] == NO_VALUE ? NULL : &earliest_user[m->values[args[k]].op];
      if (earliest && (*earliest == ROLE_UNSET || roles[i] < *earliest)) *earliest = roles[i];
    }
  }
  for (int i = 0; i < m->op_count; i++)
    if (m->ops[i].traits & TRAIT_RECEIVES) roles[i] = later_of(roles[i], earliest_user[i]);
}

static bool updates_without_backward(const module *m, const role *roles) {
  bool updates = false;
  for (int i = 0; i < m->op_count; i++) {
    if (roles[i] == ROLE_BACKWARD) return false;
    updates |= (m->ops[i].traits & TRAIT_OPTIMIZER) != 0;
  }
  return updates;
}

int paddle_find_seed(arena *a, const module *m) {
  int *other_uses = arena_ints(a, (size_t)m->value_count, 0), seed = NO_OP;
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    bool only_looks = (o->traits & (TRAIT_KEEPS | TRAIT_GRADIENT)) ||
                      strcmp(o->name, "pd_op.full_like") == 0 || strcmp(o->name, "pd_op.fetch") == 0;
    for (int k = 0; !only_looks && k < o->arg_count; k++)
      if (op_args(m, o)[k] != NO_VALUE) other_uses[op_args(m, o)[k]]++;
  }
  for (int i = 0; i < m->op_count && !(m->ops[i].traits & (TRAIT_GRADIENT | TRAIT_OPTIMIZER)); i++) {
    int v = m->ops[i].arg_count && strcmp(m->ops[i].name, "pd_op.full_like") == 0 ? op_args(m, &m->ops[i])[0]
                                                                                  : NO_VALUE;
    if (v == NO_VALUE || type_count(value_type(m, v)) != 1 || !dtype_is_float(value_type(m, v)->dtype))
      continue;
    if (seed == NO_OP || !other_uses[v] || other_uses[op_args(m, &m->ops[seed])[0]]) seed = i;
  }
  return seed;
}

/* A backward pass that is spelled in primitive ops has no gradient op to tell it by. */
static int need_seed(arena *a, const module *m) {
  int seed = paddle_find_seed(a, m);
  if (seed == NO_OP)
    fail_at(
        module_context(m), (location){.source = m->source},
        "this program updates parameters, but has no roles and no gradient ops to tell its backward pass by; "
        "set op_role on its ops, or split it before it is decomposed");
  return seed;
}

/* A run of unset ops takes the role of the next op that has one; at the end, of the last. */
role *find_roles(arena *a, const module *m) {
  role *roles = arena_alloc(a, (size_t)m->op_count, sizeof *roles);
  role next = ROLE_UNSET;
  for (int i = m->op_count - 1; i >= 0 && next == ROLE_UNSET; i--) next = m->ops[i].role;
  for (int i = m->op_count - 1; i >= 0; i--)
    roles[i] = next = m->ops[i].role == ROLE_UNSET ? next : m->ops[i].role;
  if (next != ROLE_UNSET) return roles;
  infer(a, m, NO_OP, roles);
  if (is_paddle(m) && updates_without_backward(m, roles)) infer(a, m, need_seed(a, m), roles);
  return roles;
}

module *tag_roles(arena *store, const module *m) {
  module *out = copy_module(store, m);
  const role *roles = find_roles(out->tables, m);
  for (int i = 0; i < out->op_count; i++) out->ops[i].role = roles[i];
  return out;
}
