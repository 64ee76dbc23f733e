#include "passes/search/search.h"

#include "passes/schedules/schedules.h"
#include "passes/search/problem.h"
#include "passes/simulate.h"

/* Work is counted in jobs that are listed or swept over. */
static const double ANNEALING_WORK = 5e6;

typedef struct search {
  arena *arena;
  const search_request *request;
  const search_problem *problem;
  search_order best, trial;
  search_result result;
} search;

static double time_of(const search *s, const timeline *t) {
  return s->request->objective == OBJECTIVE_SPAN ? t->predicted.span : t->predicted.makespan;
}

static void keep_if_better(search *s) {
  if (s->trial.time < s->best.time) search_order_copy(s->problem, &s->best, &s->trial);
}

static void list_one_at_a_time(pipeline *p) {
  for (int i = 0; i < p->micro_batches; i++) {
    for (int stage = 0; stage < p->stage_count; stage++) add_job(p, JOB_FORWARD, stage, i);
    for (int stage = p->stage_count - 1; stage >= 0; stage--) add_job(p, JOB_BACKWARD, stage, i);
  }
}

static void try_listing(search *s, void (*list)(pipeline *p)) {
  arena *a = arena_new(s->arena);
  pipeline *lists = pipeline_like(a, s->request->placed);
  list(lists);
  const timeline *t = simulate(a, lists, s->request->costs);
  if (timeline_peak_memory(t) < s->result.least_memory) {
    s->result.least_memory = timeline_peak_memory(t);
    s->result.fullest_rank = t->fullest_rank;
  }
  if (timeline_peak_memory(t) <= memory_allowed(s->request->memory_limit)) {
    search_order_read(s->problem, &s->trial, lists);
    anneal(a, s->problem, &s->trial, 0, 0, 0, 0);
    keep_if_better(s);
  }
  arena_free(a);
}

static bool can_improve(const search *s) {
  return s->best.time < INFINITY && s->best.time > s->result.lower_bound;
}

static void try_greedy_rules(search *s) {
  static const double depths[] = {1, 1.5, 2, 3};
  for (int i = 0; i < 16 && can_improve(s); i++) {
    list_greedily(s->arena, s->problem, (greedy_rule){depths[i / 4], 1, i % 2, i / 2 % 2 * 0.5}, &s->trial);
    keep_if_better(s);
  }
}

static search *start_search(arena *a, const search_request *request, bool from_named) {
  const search_problem *p = search_problem_new(a, request);
  search *s = arena_alloc(a, 1, sizeof *s);
  *s = (search){a,
                request,
                p,
                search_order_new(a, p),
                search_order_new(a, p),
                {.time = INFINITY, .lower_bound = search_lower_bound(p), .least_memory = INFINITY}};
  try_listing(s, list_one_at_a_time);
  for (const named_schedule *const *named = named_schedules; from_named && *named && can_improve(s); named++)
    if (schedule_suits(*named, request->placed)) try_listing(s, (*named)->list);
  try_greedy_rules(s);
  return s;
}

static search_result finish_search(arena *a, search *s) {
  if (can_improve(s))
    anneal(s->arena, s->problem, &s->best, (int)(s->request->effort * ANNEALING_WORK / s->problem->job_count),
           0.01, s->result.lower_bound, 1);
  if (s->best.time < INFINITY) {
    s->result.order = search_order_lists(a, s->problem, &s->best);
    s->result.time = time_of(s, simulate(s->arena, s->result.order, s->request->costs));
  }
  return s->result;
}

search_result search_from_scratch(arena *a, const search_request *request) {
  arena *scratch = arena_new(a);
  search_result result = finish_search(a, start_search(scratch, request, false));
  arena_free(scratch);
  return result;
}

static bool more_promising(const search *one, const search *other) {
  if (one->best.time != other->best.time) return one->best.time < other->best.time;
  return one->result.least_memory < other->result.least_memory;
}

search_result search_placements(arena *a, const search_request *requests, int count, int *chosen) {
  arena *scratch = arena_new(a);
  search *best = NULL;
  double lower_bound = INFINITY;
  for (int i = 0; i < count; i++) {
    search *s = start_search(scratch, &requests[i], true);
    if (s->best.time < INFINITY) lower_bound = fmin(lower_bound, s->result.lower_bound);
    if (best && !more_promising(s, best)) continue;
    best = s;
    *chosen = i;
  }
  search_result result = finish_search(a, best);
  result.lower_bound = lower_bound;
  arena_free(scratch);
  return result;
}

search_result search_schedule(arena *a, const search_request *request) {
  int chosen;
  return search_placements(a, request, 1, &chosen);
}
