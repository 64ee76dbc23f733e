/* Planning under a memory limit.
 *
 * Cuts and job order are chosen on an estimate of memory, but only a compiled plan knows its true peak. So
 * each promising strategy is compiled, and tried again with what the estimate missed on each rank added to
 * it. */
#include "passes/planner/within_limit.h"

#include <math.h>
#include <stdlib.h>

#include "passes/costs/hints.h"
#include "passes/schedules/schedules.h"
#include "passes/timing/simulate.h"

enum { MOST_ROUNDS = 5, MOST_COMPILED_STRATEGIES = 6 };
static const double TRIAL_EFFORT = 0.05;

typedef struct strategy {
  const pipeline *placed;
  double depth;     /* the share of the usual micro-batches in flight that the cuts make room for; below 0, no
                       budgets */
  bool recomputes;  /* on the ranks that lack that room */
  double *missed;   /* for each rank, what the estimate leaves out */
  double estimated; /* its time, before it is compiled */
  int number;
} strategy;

typedef struct outcome {
  choice choice;
  double time; /* INFINITY until something fits */
  int64_t peak;
  int fullest_rank;
} outcome;

/* For a named schedule, what it really holds; for `auto`, what 1F1B would. */
static stage_terms *usual_terms(const planner *p, const pipeline *placed) {
  stage_terms *terms = arena_alloc(p->arena, (size_t)placed->stage_count, sizeof *terms);
  for (int s = 0; s < placed->stage_count; s++)
    terms[s] = (stage_terms){p->layout.recompute, fmin(placed->stage_count - s, placed->micro_batches), 0};
  if (layout_is_auto(&p->layout)) return terms;
  ps_plan *plan = plan_new(p->arena, PLAN_OF_JOBS, &p->layout);
  schedule_plan(plan, NULL);
  int *open = arena_ints(plan->arena, (size_t)placed->stage_count, 0);
  for (int s = 0; s < placed->stage_count; s++) terms[s].in_flight = 1;
  for (int r = 0; r < plan->rank_count; r++) {
    for (int i = 0; i < plan->ranks[r].jobs.count; i++) {
      job j = plan->ranks[r].jobs.items[i];
      open[j.stage] += (j.type == JOB_FORWARD) - (j.type == JOB_BACKWARD || j.type == JOB_BACKWARD_W);
      terms[j.stage].in_flight = fmax(terms[j.stage].in_flight, open[j.stage]);
    }
  }
  ps_plan_destroy(plan);
  return terms;
}

static double stage_need(const choice *c, const stage_terms *terms, int s) {
  return c->costs[s].fixed_memory + terms[s].in_flight * c->costs[s].forward_memory;
}

static double *rank_needs(const planner *p, const choice *c, const stage_terms *terms) {
  double *needs = arena_alloc(p->arena, (size_t)c->placed->rank_count, sizeof *needs);
  for (int s = 0; s < c->placed->stage_count; s++) needs[c->placed->stage_rank[s]] += stage_need(c, terms, s);
  return needs;
}

/* A rank's room is shared among its stages as the cuts that are best for speed would use it. */
static choice cut_for(const planner *p, const strategy *how, double limit) {
  const pipeline *placed = how->placed;
  stage_terms *terms = usual_terms(p, placed);
  for (int s = 0; s < placed->stage_count; s++)
    terms[s].in_flight = fmax(1, ceil(terms[s].in_flight * how->depth));
  choice fastest = choose_stages(p, placed, terms);
  if (how->depth < 0) return fastest;
  const double *needs = rank_needs(p, &fastest, terms);
  for (int s = 0; how->recomputes && s < placed->stage_count; s++)
    terms[s].recomputes |=
        terms[s].in_flight > 1 && needs[placed->stage_rank[s]] + how->missed[placed->stage_rank[s]] > limit;
  if (how->recomputes) {
    fastest = choose_stages(p, placed, terms);
    needs = rank_needs(p, &fastest, terms);
  }
  for (int s = 0; s < placed->stage_count; s++) {
    int r = placed->stage_rank[s];
    terms[s].budget = fmax(1, (limit - how->missed[r]) * stage_need(&fastest, terms, s) / needs[r]);
  }
  return choose_stages(p, placed, terms);
}

/* False where the estimate already rules it out. */
static bool draft(const planner *p, const strategy *how, double effort, choice *c) {
  double limit = (double)p->layout.memory_limit;
  *c = cut_for(p, how, limit);
  if (!c->cuts) return false;
  bool *added = arena_alloc(p->arena, (size_t)c->placed->rank_count, sizeof *added);
  for (int s = 0; s < c->placed->stage_count; s++) {
    int r = c->placed->stage_rank[s];
    c->costs[s].fixed_memory += added[r] ? 0 : how->missed[r];
    added[r] = true;
  }
  if (!layout_is_auto(&p->layout)) return true;
  search_request request = request_order(p, c, limit, effort);
  c->found = search_schedule(p->arena, &request);
  return c->found.order != NULL;
}

/* Compiles the choice, and adds to `missed` what the estimate lacked on each rank that is over the limit. */
static outcome measure(const planner *p, const choice *c, double *missed) {
  ps_plan *plan = compile_choice(p, c);
  const timeline *estimate = simulate_plan(plan->arena, plan, c->costs);
  outcome result = {.choice = *c, .time = predicted_time(p, plan)};
  for (int r = 0; r < plan->rank_count; r++) {
    int64_t peak = plan->ranks[r].peak_bytes, excess = peak - p->layout.memory_limit;
    if (peak > result.peak) result.peak = peak, result.fullest_rank = r;
    if (missed && excess > 0)
      missed[r] += fmax((double)excess, (double)peak - estimate->ranks[r].peak_memory);
  }
  if (result.peak > p->layout.memory_limit) result.time = INFINITY;
  ps_plan_destroy(plan);
  return result;
}

static bool can_beat(const planner *p, const choice *c, double time) {
  ps_plan *plan = schedule_choice(p, c);
  bool faster = predicted_time(p, plan) < time;
  ps_plan_destroy(plan);
  return faster;
}

/* Returns whether the strategy has improved on `best`. */
static bool pursue(const planner *p, const strategy *how, double effort, outcome *best) {
  bool can_adapt =
      layout_is_auto(&p->layout) || (how->depth >= 0 && p->marked_stages != how->placed->stage_count);
  choice c;
  for (int round = 0; round < (can_adapt ? MOST_ROUNDS : 1); round++) {
    if (!draft(p, how, effort, &c) || !can_beat(p, &c, best->time)) break;
    outcome result = measure(p, &c, how->missed);
    if (isinf(result.time)) continue;
    *best = result;
    return true;
  }
  return false;
}

static int by_estimate(const void *left, const void *right) {
  const strategy *x = left, *y = right;
  return x->estimated != y->estimated ? (x->estimated < y->estimated ? -1 : 1) : x->number - y->number;
}

static strategy new_strategy(const planner *p, const pipeline *placed, double depth, bool recomputes) {
  return (strategy){placed,     depth,
                    recomputes, arena_alloc(p->arena, (size_t)placed->rank_count, sizeof(double)),
                    INFINITY,   0};
}

static bool has_size_hints(const module *m) {
  for (int i = 0; i < m->op_count; i++)
    if (op_hint(m, &m->ops[i], PS_HINT_BYTES, 0) > 0) return true;
  return false;
}

/* Most promising first. One that the estimate cannot tell from an earlier one is left out. */
static strategy *list_strategies(const planner *p, int *count) {
  static const struct {
    double depth;
    bool recomputes;
  } kinds[] = {{-1, false}, {1, false}, {0.5, false}, {0, false}, {1, true}, {0.5, true}};
  int kind_count = layout_is_auto(&p->layout) ? sizeof kinds / sizeof *kinds : 2;
  strategy *all = arena_alloc(p->arena, (size_t)kind_count * (size_t)p->placement_count, sizeof *all);
  /* Only the estimate knows of hinted memory, and a named schedule meets that only in its budgets. */
  bool needs_budgets = !layout_is_auto(&p->layout) && has_size_hints(p->program);
  for (int i = 0; i < kind_count * p->placement_count; i++) {
    strategy how = new_strategy(p, p->placements[i / kind_count], kinds[i % kind_count].depth,
                                kinds[i % kind_count].recomputes);
    choice c;
    if ((needs_budgets && how.depth < 0) || !draft(p, &how, 0, &c)) continue;
    how.estimated = c.found.time;
    how.number = i;
    bool repeats = false;
    for (int k = 0; c.found.order && k < *count; k++)
      repeats |= all[k].placed == how.placed && all[k].estimated == how.estimated &&
                 all[k].recomputes == how.recomputes;
    if (!repeats) all[(*count)++] = how;
  }
  qsort(all, (size_t)*count, sizeof *all, by_estimate);
  return all;
}

/* The cuts with the least estimated memory on any rank. */
static choice cut_for_least_memory(const planner *p, strategy how) {
  choice best = cut_for(p, &how, 0x1p62);
  double low = 0, high = 0;
  for (int i = 0; i < p->program->op_count; i++)
    high += p->loads.memory[i].fixed + p->layout.micro_batches * p->loads.memory[i].saved;
  for (int round = 0; p->marked_stages != how.placed->stage_count && round < 24; round++) {
    double middle = (low + high) / 2;
    choice c = cut_for(p, &how, middle);
    if (c.cuts) best = c;
    *(c.cuts ? &high : &low) = middle;
  }
  return best;
}

static outcome measure_thriftiest_order(const planner *p, choice c) {
  if (layout_is_auto(&p->layout)) {
    search_request request = request_order(p, &c, 0.5, 0);
    request.memory_limit = search_schedule(p->arena, &request).least_memory;
    c.found = search_schedule(p->arena, &request);
    if (!c.found.order) return (outcome){.time = INFINITY, .peak = INT64_MAX};
  }
  return measure(p, &c, NULL);
}

/* These plans do not depend on the limit, so the least of their peaks is a limit that will be met. */
static void try_thriftiest(const planner *p, outcome *best, outcome *least) {
  for (int i = 0; i < 2 * p->placement_count; i++) {
    const pipeline *placed = p->placements[i / 2];
    strategy thrifty = new_strategy(p, placed, layout_is_auto(&p->layout) ? 0 : 1, false);
    choice c = i % 2 ? cut_for_least_memory(p, thrifty) : choose_stages(p, placed, usual_terms(p, placed));
    outcome result = measure_thriftiest_order(p, c);
    if (result.time < best->time) *best = result;
    if (result.peak < least->peak) *least = result;
  }
}

static void try_strategies(const planner *p, outcome *best) {
  int count = 0;
  const strategy *all = list_strategies(p, &count), *winner = NULL;
  for (int i = 0; i < count && (!winner || i < MOST_COMPILED_STRATEGIES); i++)
    if (pursue(p, &all[i], TRIAL_EFFORT, best)) winner = &all[i];
  if (winner && layout_is_auto(&p->layout)) pursue(p, winner, 1, best);
}

/* The estimate can rule out a named schedule that does fit. So `auto` also tries each as its user would. */
static void try_named(const planner *p, bool recomputes, outcome *best, outcome *least) {
  for (const named_schedule *const *named = named_schedules; *named; named++) {
    for (int i = 0; i < p->placement_count; i++) {
      const pipeline *placed = p->placements[i];
      if (!schedule_suits(*named, placed)) continue;
      planner one = *p;
      one.layout.schedule = (*named)->name;
      one.layout.chunks = placed->stage_count / placed->rank_count;
      one.layout.recompute = recomputes;
      one.placements[0] = placed;
      one.placement_count = 1;
      try_strategies(&one, best);
      if (isinf(best->time) && *named == &schedule_1f1b) try_thriftiest(&one, best, least);
    }
  }
}

static void try_all(const planner *p, outcome *best, outcome *least) {
  try_strategies(p, best);
  if (layout_is_auto(&p->layout)) {
    planner recomputing = *p;
    recomputing.layout.recompute = true;
    if (!p->layout.recompute) try_named(p, false, best, least);
    try_named(p, true, best, least);
    if (isinf(best->time) && !p->layout.recompute) try_thriftiest(&recomputing, best, least);
  }
  if (isinf(best->time)) try_thriftiest(p, best, least);
}

choice choose_within_limit(planner *p) {
  trap *call = p->arena->context->trap;
  quietness was_quiet = trap_report_only_errors(call);
  bool is_auto = layout_is_auto(&p->layout);
  add_memory_loads(p->arena, &p->loads, &p->layout);
  outcome best = {.time = INFINITY}, least = {.peak = INT64_MAX};
  try_all(p, &best, &least);
  call->quiet = was_quiet;
  if (isinf(best.time))
    fail(p->arena->context, PS_ERROR_INPUT,
         "%s%s the memory limit of %s on rank %d; the least is %s (%lld bytes). Try %smore ranks, or smaller "
         "micro-batches",
         is_auto ? "no schedule" : p->layout.schedule, is_auto ? " fits" : " does not fit",
         describe_bytes(p->arena, p->layout.memory_limit), least.fullest_rank,
         describe_bytes(p->arena, least.peak), (long long)least.peak,
         is_auto               ? ""
         : p->layout.recompute ? "--schedule auto, "
                               : "--recompute, --schedule auto, ");
  return best.choice;
}
