/* The search starts from the best of the known orders, of many greedy orders and, where memory is tight, of
 * repeated blocks. It then runs rounds of
 * annealing, until it meets the lower bound or has spent its work. */
#include "passes/search/search.h"

#include "passes/search/problem.h"
#include "passes/timing/simulate.h"

/* Work is counted in jobs that are listed or swept over. */
enum { GREEDY_WORK = 700000, BLOCK_WORK = 900000, ANNEALING_WORK = 3300000 };
enum { FEWEST_SWEEPS = 8, SHORTEST_ROUND = 40, LONGEST_ROUND = 320, MOST_SWEEPS_PER_JOB = 200 };

typedef struct search {
  arena *arena;
  const search_request *request;
  const search_problem *problem;
  search_order best, current, trial;
  search_result result;
  double goal; /* the lower bound, give or take rounding */
  double enough;
  int rounds, sweeps_left;
  bool started;
} search;

static bool can_improve(const search *s) { return s->best.time < INFINITY && s->best.time > s->enough; }

static void keep_if_better(search *s, const search_order *order) {
  if (order->time < s->best.time) search_order_copy(s->problem, &s->best, order);
}

static double time_of(const search *s, const timeline *t) {
  return s->request->objective == OBJECTIVE_SPAN ? t->predicted.span : t->predicted.makespan;
}

/* No order needs less memory. */
static void list_one_at_a_time(pipeline *p) {
  for (int i = 0; i < p->micro_batches; i++) {
    for (int stage = 0; stage < p->stage_count; stage++) add_job(p, JOB_FORWARD, stage, i);
    for (int stage = p->stage_count - 1; stage >= 0; stage--) add_job(p, JOB_BACKWARD, stage, i);
  }
}

static void try_lists(search *s, const pipeline *lists) {
  arena *a = arena_new(s->arena);
  const timeline *t = simulate(a, lists, s->request->costs);
  if (timeline_peak_memory(t) < s->result.least_memory) {
    s->result.least_memory = timeline_peak_memory(t);
    s->result.fullest_rank = t->fullest_rank;
  }
  if (timeline_peak_memory(t) <= memory_allowed(s->request->memory_limit)) {
    search_order_read(s->problem, &s->trial, lists);
    s->trial.time = time_of(s, t); /* splitting its backwards can only have shortened it */
    keep_if_better(s, &s->trial);
  }
  arena_free(a);
}

static void try_listing(search *s, job_lister *list) {
  pipeline *lists = pipeline_like(arena_new(s->arena), s->request->placed);
  list(lists);
  try_lists(s, lists);
  arena_free(lists->arena);
}

/* How far above the lower bound to aim, in average jobs. */
static const double margins[] = {0, 0.1, 0.25, 0.5, 1, 2, 4};
enum { MARGIN_COUNT = sizeof margins / sizeof *margins };

static aim aim_for(const search *s, int margin) {
  return (aim){s->goal, margins[margin] * s->problem->mean_time, s->best.time};
}

/* Returns how many it tried. */
static int try_refills(search *s, const search_order *from) {
  int tried = 0;
  for (; tried < 2 * MARGIN_COUNT && can_improve(s); tried++) {
    aim aim = aim_for(s, tried / 2);
    if (aim.target + aim.margin >= aim.useless) break;
    refill_weights(s->arena, s->problem, from, aim, tried % 2 ? 0.5 : 1, &s->trial);
    keep_if_better(s, &s->trial);
  }
  return tried;
}

/* The styles that most often win come first, and the depths that hold least memory. */
static const greedy_rule styles[] = {{.in_turn = true, .patient = true},
                                     {.patient = false},
                                     {.forward_first = true},
                                     {.patient = true},
                                     {.forward_first = true, .patient = true}};
static const double depths[] = {1, 1.5, 2, 3};
enum {
  DEPTH_COUNT = sizeof depths / sizeof *depths,
  RULE_COUNT = sizeof styles / sizeof *styles * MARGIN_COUNT * DEPTH_COUNT
};

static greedy_rule numbered_rule(const search *s, int number) {
  greedy_rule rule = styles[number / DEPTH_COUNT / MARGIN_COUNT];
  rule.aim = aim_for(s, number / DEPTH_COUNT % MARGIN_COUNT);
  rule.depth = depths[number % DEPTH_COUNT];
  return rule;
}

static void try_greedy_rules(search *s) {
  double work_left = GREEDY_WORK * fmax(s->request->effort, 0.1);
  for (int number = 0; number < RULE_COUNT && (number < DEPTH_COUNT || work_left > 0) && can_improve(s);
       number++) {
    work_left -= list_greedily(s->arena, s->problem, numbered_rule(s, number), &s->trial);
    keep_if_better(s, &s->trial);
  }
}

static search *search_new(arena *a, const search_request *request) {
  const search_problem *p = search_problem_new(a, request);
  search *s = arena_alloc(a, 1, sizeof *s);
  *s = (search){a,
                request,
                p,
                search_order_new(a, p),
                search_order_new(a, p),
                search_order_new(a, p),
                .result = {.time = INFINITY, .lower_bound = search_lower_bound(p), .least_memory = INFINITY}};
  s->goal = s->result.lower_bound * (1 + 1e-12);
  s->enough = !request->enough                          ? s->goal
              : request->enough < s->result.lower_bound ? INFINITY
                                                        : fmax(request->enough, s->goal);
  s->sweeps_left = (int)(request->effort * fmin((double)ANNEALING_WORK / p->job_count,
                                                (double)MOST_SWEEPS_PER_JOB * p->job_count));
  return s;
}

/* Whether some rank lacks room for a micro-batch for each rank, which is what the named schedules hold. */
static bool memory_is_tight(const search_problem *p) {
  bool tight = false;
  for (int rank = 0; rank < p->rank_count; rank++) {
    double each = 0;
    for (int chunk = 0; chunk < p->chunks; chunk++)
      each += p->steps[p->rank_stages[rank * p->chunks + chunk]].takes;
    tight |= each * min_int(p->rank_count, p->micro_batches) > p->room[rank];
  }
  return tight && p->rank_count > 1 && p->period > 0;
}

static void find_start(search *s) {
  job_lister *const *known = s->request->known_orders;
  s->started = true;
  try_listing(s, list_one_at_a_time);
  for (int i = 0; known && known[i] && can_improve(s); i++) try_listing(s, known[i]);
  search_order_copy(s->problem, &s->current, &s->best);
  if (known) try_refills(s, &s->current);
  try_greedy_rules(s);
  if (can_improve(s) && memory_is_tight(s->problem))
    search_blocks(s->arena, s->problem, BLOCK_WORK * s->request->effort, s->enough, &s->best);
  search_order_copy(s->problem, &s->current, &s->best);
}

static void start_afresh(search *s, int attempt) {
  enum { RULE_STRIDE = 37 };
  greedy_rule rule = numbered_rule(s, attempt * RULE_STRIDE % RULE_COUNT);
  rule.aim.useless = INFINITY;
  list_greedily(s->arena, s->problem, rule, &s->current);
}

/* No one setting gets past every kind of local optimum. Large problems have work for only the first few
 * rounds, so those are short and gentle. Small ones go through the cycle many times, each from another greedy
 * order. */
static void run_round(search *s, int most_sweeps) {
  static const annealing cycle[] = {{.heat = 0.003, .softness = 0.1}, {.heat = 0.003, .softness = 0.3},
                                    {.heat = 0.003, .softness = 1},   {.heat = 0.1, .softness = 0.5},
                                    {.heat = 0.01, .softness = 2},    {.heat = 0.4, .softness = 0.5}};
  enum { CYCLE = sizeof cycle / sizeof *cycle };
  int round = s->rounds++;
  annealing how = cycle[round % CYCLE];
  how.sweeps = min_int(min_int(SHORTEST_ROUND * (round + 1), LONGEST_ROUND), most_sweeps);
  how.seed = (uint64_t)round;
  if (s->current.time > s->best.time + s->problem->mean_time) s->current.time = INFINITY;
  if (round && round % CYCLE == 0 && s->sweeps_left > CYCLE * LONGEST_ROUND) start_afresh(s, round / CYCLE);
  if (s->current.time == INFINITY) search_order_copy(s->problem, &s->current, &s->best);
  anneal(s->arena, s->problem, how, s->goal, &s->current);
  keep_if_better(s, &s->current);
  s->sweeps_left -= how.sweeps + try_refills(s, &s->current) / 2; /* a refill is about half a sweep's work */
}

static void improve(search *s, int sweeps_to_keep) {
  while (can_improve(s) && s->sweeps_left >= sweeps_to_keep + FEWEST_SWEEPS)
    run_round(s, s->sweeps_left - sweeps_to_keep);
}

static search_result finish_search(arena *a, search *s) {
  improve(s, 0);
  if (s->best.time < INFINITY) {
    s->result.order = search_order_lists(a, s->problem, &s->best);
    const timeline *t = simulate(s->arena, s->result.order, s->request->costs);
    s->result.time = time_of(s, t);
    s->result.memory = timeline_peak_memory(t);
  }
  return s->result;
}

search_result search_from(arena *a, const search_request *request, const pipeline *start) {
  arena *scratch = arena_new(a);
  search *s = search_new(scratch, request);
  if (start)
    try_lists(s, start);
  else
    find_start(s);
  search_result result = finish_search(a, s);
  arena_free(scratch);
  return result;
}

static int most_promising(search *const *searches, int count) {
  int best = 0;
  for (int i = 1; i < count; i++) {
    const search *one = searches[i], *other = searches[best];
    if (one->best.time == INFINITY && other->best.time == INFINITY
            ? one->result.least_memory < other->result.least_memory
            : one->best.time < other->best.time)
      best = i;
  }
  return best;
}

/* Starts them from the lowest bound up, and not at all where the bound is beaten already. Returns the best
 * time. */
static double find_starts(search *const *searches, int count) {
  double best = INFINITY;
  for (;;) {
    search *next = NULL;
    for (int i = 0; i < count; i++)
      if (!searches[i]->started && searches[i]->goal < (next ? next->goal : best)) next = searches[i];
    if (!next) return best;
    find_start(next);
    best = fmin(best, next->best.time);
  }
}

search_result search_placements(arena *a, const search_request *requests, int count, int *chosen) {
  arena *scratch = arena_new(a);
  search **searches = arena_alloc(scratch, (size_t)count, sizeof *searches);
  for (int i = 0; i < count; i++) searches[i] = search_new(scratch, &requests[i]);
  double to_beat = find_starts(searches, count), lower_bound = INFINITY;
  /* Where several could still win, each gets a fifth of its effort to show what it can do. */
  int rivals = 0;
  for (int i = 0; i < count; i++) rivals += searches[i]->goal < to_beat;
  for (int i = 0; i < count; i++) {
    if (rivals > 1 && searches[i]->goal < to_beat) improve(searches[i], searches[i]->sweeps_left / 5 * 4);
    if (searches[i]->best.time < INFINITY) lower_bound = fmin(lower_bound, searches[i]->result.lower_bound);
  }
  *chosen = most_promising(searches, count);
  search_result result = finish_search(a, searches[*chosen]);
  result.lower_bound = lower_bound;
  arena_free(scratch);
  return result;
}

search_result search_schedule(arena *a, const search_request *request) {
  int chosen;
  return search_placements(a, request, 1, &chosen);
}
