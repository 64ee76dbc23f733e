#include "passes/cutting/stages.h"

#include <math.h>
#include <string.h>

#include "passes/costs/hints.h"
#include "passes/cutting/phases.h"
#include "passes/planner/partition.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `v` */
#define FOR_EACH_ARGUMENT(v, m, o)                                            \
  for (const int *v = op_args(m, o); v < op_args(m, o) + (o)->arg_count; v++) \
    if (*(v) != NO_VALUE)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool is_source(const module *m, const op *o) { return is_made_at_use(m, o) || is_stored(m, o); }

static double bytes_of(const module *m, int v) { return fmax(0, (double)type_footprint(value_type(m, v))); }

/* In microseconds. Of ops that we do not know, only the name can tell a product. */
static double forward_time(const module *m, const op *o) {
  double bytes = 0, flops = 0;
  FOR_EACH_ARGUMENT(v, m, o) bytes += strstr(o->name, "embedding") ? 0 : bytes_of(m, *v);
  for (int k = 0; k < o->result_count; k++) bytes += bytes_of(m, o->first_result + k);
  const type *x = o->result_count && op_args(m, o)[0] != NO_VALUE ? arg_type(m, o, 0) : NULL;
  if (x && x->rank && (strstr(o->name, "matmul") || strstr(o->name, "linear")))
    flops = 2 * fmax(0, (double)type_count(result_type(m, o, 0))) * fmax(1, (double)x->dims[x->rank - 1]);
  return op_hint(m, o, PS_HINT_FORWARD, estimate_work(flops, bytes));
}

static bool repeats(const op *o, const ps_layout *layout) { return layout->recompute && op_is_repeatable(o); }

/* No tuple may cross a cut, nor a value of unknown size. */
static double *find_crossing(arena *a, const module *m, const bool *is_cut) {
  double *crossing = arena_alloc(a, (size_t)m->op_count + 2, sizeof *crossing);
  int *first = arena_ints(a, (size_t)m->value_count, NO_OP),
      *last = arena_ints(a, (size_t)m->value_count, NO_OP);
  for (int i = 0; i < m->op_count; i++) {
    if (!is_cut[i]) continue;
    FOR_EACH_ARGUMENT(v, m, &m->ops[i]) {
      if (first[*v] == NO_OP) first[*v] = is_stored(m, value_op(m, *v)) ? i : m->values[*v].op;
      last[*v] = i;
    }
  }
  for (int v = 0; v < m->value_count; v++) {
    if (last[v] == NO_OP || is_made_at_use(m, value_op(m, v))) continue;
    double bytes = type_bytes(value_type(m, v)) < 0 ? 0x1p45 : bytes_of(m, v);
    crossing[first[v] + 1] += bytes;
    crossing[last[v] + 1] -= bytes;
  }
  for (int i = 1; i <= m->op_count; i++) crossing[i] += crossing[i - 1];
  return crossing;
}

static int *cut_by_cost(arena *a, const module *m, const bool *is_cut, int stage_count,
                        const ps_layout *layout) {
  module *forward = copy_module(a, m);
  op_loads loads = {.m = forward,
                    .times = arena_alloc(a, (size_t)m->op_count, sizeof *loads.times),
                    .crossing = find_crossing(a, m, is_cut),
                    .link = estimate_link()};
  for (int i = 0; i < m->op_count; i++) {
    if (!is_cut[i]) forward->ops[i].traits |= TRAIT_MADE_AT_USE; /* so that no stage starts there */
    if (!is_cut[i] || !m->ops[i].arg_count) continue;
    double time = forward_time(m, &m->ops[i]);
    double backward = op_hint(m, &m->ops[i], PS_HINT_BACKWARD, 2 * time);
    loads.times[i] =
        (op_costs){.forward = time, .backward_b = backward + (repeats(&m->ops[i], layout) ? time : 0)};
  }
  return choose_cuts(a, &loads, arena_alloc(a, (size_t)stage_count, sizeof(stage_terms)), stage_count,
                     layout->micro_batches);
}

typedef struct placer {
  const module *m;
  const role *roles;
  int *stages;
  int *reach; /* for each forward value, the last stage that has it */
  int stage_count;
} placer;

static void place(placer *p, int i, int stage) {
  const op *o = &p->m->ops[i];
  p->stages[i] = stage;
  for (int k = 0; k < o->result_count; k++) p->reach[o->first_result + k] = stage;
  FOR_EACH_ARGUMENT(v, p->m, o) {
    int *home = &p->stages[p->m->values[*v].op];
    if (*home == NO_STAGE && is_stored(p->m, value_op(p->m, *v))) *home = stage;
    if (p->roles[i] == ROLE_FORWARD || p->reach[*v] == NO_STAGE) p->reach[*v] = stage;
  }
}

static bool is_backward(const placer *p, int i) {
  return p->roles[i] == ROLE_BACKWARD && !is_source(p->m, &p->m->ops[i]);
}

/* Forward values travel only up the stages, and gradients only down. So an op is no lower than any forward
 * value that it, or an op that follows from it, is made of. */
static int *find_lowest(arena *a, const placer *p) {
  int *lowest = arena_ints(a, (size_t)p->m->op_count, 0);
  for (int i = p->m->op_count - 1; i >= 0; i--) {
    if (!is_backward(p, i)) continue;
    FOR_EACH_ARGUMENT(v, p->m, &p->m->ops[i]) {
      if (p->stages[p->m->values[*v].op] > lowest[i]) lowest[i] = p->stages[p->m->values[*v].op];
    }
    FOR_EACH_ARGUMENT(v, p->m, &p->m->ops[i]) {
      if (lowest[p->m->values[*v].op] < lowest[i]) lowest[p->m->values[*v].op] = lowest[i];
    }
  }
  return lowest;
}

static void place_backward(arena *a, placer *p) {
  const int *lowest = find_lowest(a, p);
  for (int i = 0; i < p->m->op_count; i++) {
    if (!is_backward(p, i)) continue;
    int stage = p->stage_count - 1;
    FOR_EACH_ARGUMENT(v, p->m, &p->m->ops[i]) {
      if (p->stages[p->m->values[*v].op] != NO_STAGE && p->reach[*v] < stage) stage = p->reach[*v];
    }
    place(p, i, stage > lowest[i] ? stage : lowest[i]);
  }
}

/* For each op, the stage of an update that it leads to. So a parameter's state stays with it, wherever it is
 * first read. */
static int *find_served(arena *a, const placer *p) {
  const module *m = p->m;
  int *served = arena_ints(a, (size_t)m->op_count, 0);
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    if (p->roles[i] != ROLE_OPTIMIZE || !o->arg_count || op_args(m, o)[0] == NO_VALUE) continue;
    int home = p->stages[m->values[op_args(m, o)[0]].op];
    if (home != NO_STAGE) served[i] = home;
    FOR_EACH_ARGUMENT(v, m, o) served[m->values[*v].op] = served[i];
  }
  return served;
}

static void place_optimizer(arena *a, placer *p) {
  const module *m = p->m;
  const int *served = find_served(a, p);
  for (int i = 0; i < m->op_count; i++) {
    if (p->roles[i] != ROLE_OPTIMIZE || is_source(m, &m->ops[i])) continue;
    int stage = NO_STAGE;
    FOR_EACH_ARGUMENT(v, m, &m->ops[i]) {
      if (stage == NO_STAGE) stage = p->stages[m->values[*v].op];
    }
    place(p, i, stage == NO_STAGE ? served[i] : stage);
  }
}

int *find_graph_stages(arena *a, const module *m, const role *roles, int stage_count,
                       const ps_layout *layout) {
  placer p = {m, roles, arena_ints(a, (size_t)m->op_count, NO_STAGE),
              arena_ints(a, (size_t)m->value_count, NO_STAGE), stage_count};
  bool *is_cut = arena_alloc(a, (size_t)m->op_count, sizeof *is_cut);
  module *marked = copy_module(a, m);
  for (int i = 0; i < m->op_count; i++) {
    is_cut[i] = roles[i] == ROLE_FORWARD && !is_source(m, &m->ops[i]);
    if (roles[i] != ROLE_FORWARD) marked->ops[i].stage = NO_STAGE;
  }
  const int *cuts = count_marked_stages(marked) == stage_count
                        ? marked_cuts(a, marked)
                        : cut_by_cost(a, m, is_cut, stage_count, layout);
  note_chosen_cuts(a, marked, cuts, stage_count);
  for (int stage = 0; stage < stage_count; stage++)
    for (int i = cuts[stage]; i < cuts[stage + 1]; i++)
      if (is_cut[i]) place(&p, i, stage);
  place_backward(a, &p);
  place_optimizer(a, &p);
  return p.stages;
}

stage_costs *estimate_graph_costs(arena *a, const module *m, const role *roles, const int *stages,
                                  int stage_count, const ps_layout *layout) {
  stage_costs *costs = arena_alloc(a, (size_t)stage_count, sizeof *costs);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (stages[i] == NO_STAGE || !o->arg_count) continue;
    stage_costs *c = &costs[stages[i]];
    if (roles[i] != ROLE_FORWARD) continue;
    double time = forward_time(m, o), backward = op_hint(m, o, PS_HINT_BACKWARD, 2 * time);
    c->forward += time;
    c->backward_b += stages[i] ? backward / 2 : 0; /* no input of the first stage needs a gradient */
    c->backward_w += stages[i] ? backward / 2 : backward;
    if (repeats(o, layout)) *(stages[i] ? &c->backward_b : &c->backward_w) += time;
    for (int k = 0; k < o->result_count; k++) {
      double bytes = bytes_of(m, o->first_result + k), kept = repeats(o, layout) ? 0 : bytes;
      double for_w = stages[i] ? bytes / 2 : kept;
      c->forward_memory += kept;
      c->backward_b_memory += for_w - kept;
      c->backward_w_memory -= for_w;
    }
  }
  return costs;
}
