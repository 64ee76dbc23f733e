#include "passes/cutting/phases.h"

#include <string.h>

#include "ir/paddle/dialect.h"
#include "passes/split/roles.h"

typedef struct graph {
  const module *m;
  arena *arena;
  bool *is_used, *from_data; /* for each value */
  bool *updates;             /* for each op */
} graph;

bool is_whole_graph(const module *m) {
  const unsigned of_ranks = TRAIT_SENDS | TRAIT_RECEIVES | TRAIT_TAKES | TRAIT_MESH;
  for (const op *o = m->ops; o < m->ops + m->op_count; o++)
    if ((o->traits & of_ranks) || op_accumulates(o) || o->kind == OP_KEEP || o->kind == OP_MINIMIZE)
      return false;
  return m->op_count > 0;
}

/* An op that we know nothing of updates its first argument if that is stored, and nothing uses what it gives.
 */
static bool is_update(const graph *g, const op *o) {
  if (o->arg_count < 2 || op_args(g->m, o)[0] == NO_VALUE) return false;
  if (o->traits & TRAIT_OPTIMIZER) return true;
  if (!module_is_native(g->m) || o->kind != OP_OPAQUE ||
      !is_stored(g->m, value_op(g->m, op_args(g->m, o)[0])))
    return false;
  for (int k = 0; k < o->result_count; k++)
    if (g->is_used[o->first_result + k]) return false;
  return true;
}

static graph survey(arena *a, const module *m) {
  graph g = {m, a, arena_alloc(a, (size_t)m->value_count, 1), arena_alloc(a, (size_t)m->value_count, 1),
             arena_alloc(a, (size_t)m->op_count, 1)};
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    bool from_data = (o->traits & TRAIT_NAMED) && !is_stored(m, o);
    for (const int *v = op_args(m, o); v < op_args(m, o) + o->arg_count; v++)
      if (*v != NO_VALUE) g.is_used[*v] = true, from_data |= g.from_data[*v];
    for (int k = 0; k < o->result_count; k++) g.from_data[o->first_result + k] = from_data;
  }
  for (int i = 0; i < m->op_count; i++) g.updates[i] = is_update(&g, &m->ops[i]);
  return g;
}

static bool is_number(const graph *g, int v) {
  return v != NO_VALUE && g->from_data[v] && dtype_is_float(value_type(g->m, v)->dtype) &&
         type_count(value_type(g->m, v)) == 1;
}

/* The op that gives the loss: the first number to follow the first use of each parameter that is updated; or
 * what Paddle starts its backward pass from. NO_OP if there is none. */
static int find_loss(const graph *g) {
  const module *m = g->m;
  bool *is_awaited = arena_alloc(g->arena, (size_t)m->value_count, 1);
  int awaited = 0, loss = NO_OP, seed = is_paddle(m) ? paddle_find_seed(g->arena, m) : NO_OP;
  if (seed != NO_OP) return m->values[op_args(m, &m->ops[seed])[0]].op;
  for (int i = 0; i < m->op_count; i++) {
    int v = g->updates[i] ? op_args(m, &m->ops[i])[0] : NO_VALUE;
    if (v == NO_VALUE || is_awaited[v] || !is_stored(m, value_op(m, v))) continue;
    is_awaited[v] = true;
    awaited++;
  }
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (!o->arg_count) continue;
    if (g->updates[i] || (o->traits & TRAIT_GRADIENT)) break;
    for (const int *v = op_args(m, o); v < op_args(m, o) + o->arg_count; v++)
      if (*v != NO_VALUE && is_awaited[*v]) is_awaited[*v] = false, awaited--;
    if (!awaited && loss == NO_OP && o->result_count && is_number(g, o->first_result)) loss = i;
  }
  return loss;
}

bool is_differentiated(arena *a, const module *m) {
  graph g = survey(a, m);
  for (int i = 0; i < m->op_count; i++)
    if (m->ops[i].role == ROLE_OPTIMIZE ||
        (g.updates[i] && ((m->ops[i].traits & TRAIT_OPTIMIZER) || find_loss(&g) != NO_OP)))
      return true;
  return false;
}

/* After the loss, whatever leads to an update is backward; and so is whatever then follows from that. */
static void mark_backward(const graph *g, int loss, role *roles) {
  const module *m = g->m;
  for (int i = m->op_count - 1; i > loss; i--) {
    if (g->updates[i]) roles[i] = ROLE_OPTIMIZE;
    for (int k = 0; roles[i] != ROLE_FORWARD && k < m->ops[i].arg_count; k++) {
      int v = op_args(m, &m->ops[i])[k], maker = v == NO_VALUE ? loss : m->values[v].op;
      if (maker > loss && roles[maker] == ROLE_FORWARD && m->ops[maker].arg_count)
        roles[maker] = ROLE_BACKWARD;
    }
  }
  for (int i = loss + 1; i < m->op_count; i++)
    for (const int *v = op_args(m, &m->ops[i]); v < op_args(m, &m->ops[i]) + m->ops[i].arg_count; v++)
      if (*v != NO_VALUE && roles[m->values[*v].op] > roles[i]) roles[i] = roles[m->values[*v].op];
}

/* The operands from which the op's result is the same gradient, rescaled or added up; else 0. */
static int count_gradient_operands(const graph *g, const op *o) {
  const module *m = g->m;
  int count = 0, first = NO_VALUE;
  if ((o->traits & TRAIT_GRADIENT) || o->result_count != 1) return 0;
  const type *result = result_type(m, o, 0);
  for (const int *v = op_args(m, o); v < op_args(m, o) + o->arg_count; v++) {
    if (*v == NO_VALUE || !g->from_data[*v] || *v == first) continue;
    const type *t = value_type(m, *v);
    if (type_same_shape(t->parts ? t->parts : t, result->parts ? result->parts : result))
      count++, first = *v;
    else if (type_count(t) != 1)
      return 0;
  }
  return count == 1 || strstr(o->name, "add") || strstr(o->name, "combine") ? count : 0;
}

/* A shape does not tell a parameter's gradient, for an activation may have it too. They are found from the
 * updates. */
static bool *find_parameter_gradients(const graph *g, const role *roles) {
  const module *m = g->m;
  bool *found = arena_alloc(g->arena, (size_t)m->value_count, 1);
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    if (!g->updates[i] && !(o->result_count && found[o->first_result] && count_gradient_operands(g, o)))
      continue;
    const type *own = g->updates[i] ? arg_type(m, o, 0) : result_type(m, o, 0);
    for (const int *v = op_args(m, o); v < op_args(m, o) + o->arg_count; v++) {
      if (*v == NO_VALUE || roles[m->values[*v].op] == ROLE_FORWARD) continue;
      const type *t = value_type(m, *v);
      found[*v] |= type_same_shape(t->parts ? t->parts : t, own->parts ? own->parts : own);
    }
  }
  return found;
}

/* Whether the op needs nothing of a micro-batch but parameters' gradients, and what is made from those. */
static bool can_wait(const graph *g, const op *o, const bool *waits, const bool *is_gradient) {
  for (const int *v = op_args(g->m, o); v < op_args(g->m, o) + o->arg_count; v++)
    if (*v != NO_VALUE && g->from_data[*v] && !is_gradient[*v] && !waits[g->m->values[*v].op]) return false;
  return !(o->traits & TRAIT_GRADIENT);
}

static void mark_optimizer(const graph *g, int loss, role *roles) {
  const module *m = g->m;
  const bool *is_gradient = find_parameter_gradients(g, roles);
  bool *waits = arena_alloc(g->arena, (size_t)m->op_count, 1),
       *is_needed_sooner = arena_alloc(g->arena, (size_t)m->op_count, 1);
  for (int i = loss + 1; i < m->op_count; i++)
    waits[i] = m->ops[i].arg_count && can_wait(g, &m->ops[i], waits, is_gradient);
  for (int i = m->op_count - 1; i >= 0; i--) {
    if (waits[i] && !is_needed_sooner[i]) roles[i] = ROLE_OPTIMIZE;
    for (const int *v = op_args(m, &m->ops[i]); v < op_args(m, &m->ops[i]) + m->ops[i].arg_count; v++)
      if (*v != NO_VALUE && roles[i] != ROLE_OPTIMIZE) is_needed_sooner[m->values[*v].op] = true;
  }
}

role *find_phases(arena *a, const module *m) {
  for (int i = 0; i < m->op_count; i++)
    if (m->ops[i].role != ROLE_UNSET) return find_roles(a, m);
  role *roles = arena_alloc(a, (size_t)m->op_count, sizeof *roles);
  if (!is_differentiated(a, m)) return roles;
  graph g = survey(a, m);
  int loss = find_loss(&g);
  if (loss == NO_OP)
    fail_at(a->context, (location){.source = m->source},
            "this program updates parameters, but no single number before its gradients can be its loss; "
            "give its ops their roles");
  mark_backward(&g, loss, roles);
  mark_optimizer(&g, loss, roles);
  return roles;
}
