/* List scheduling: the search's first orders, for any costs and memory limit. */
#include "passes/search/agenda.h"
#include "passes/search/problem.h"

typedef struct greedy_rank {
  double clock, memory;
  int listed, choice; /* the step that it takes next, as things stand */
} greedy_rank;

typedef struct greedy {
  const search_problem *p;
  greedy_rule rule;
  greedy_rank *ranks;
  int *done;       /* per step: how many micro-batches */
  int *most_ahead; /* per stage: forwards whose backward_b has not run */
  double *ends;    /* [step * micro_batches + micro_batch] */
  agenda agenda;
} greedy;

/* Later chunks keep room for one micro-batch each, so the oldest micro-batch can always go on. */
static bool forward_fits(const greedy *g, int stage) {
  const search_problem *p = g->p;
  int rank = p->steps[stage].rank;
  double needed = g->ranks[rank].memory + p->steps[stage].takes;
  for (int chunk = stage / p->rank_count + 1; chunk < p->chunks; chunk++) {
    int other = p->rank_stages[rank * p->chunks + chunk];
    if (g->done[other] == g->done[weight_step(p, other)]) needed += p->steps[other].takes;
  }
  return needed <= p->room[rank];
}

static double earliest_start(const greedy *g, int index) {
  const step *s = &g->p->steps[index];
  int next = g->done[index];
  if (next == g->p->micro_batches || (s->after >= 0 && g->done[s->after] == next)) return INFINITY;
  if (s->type == JOB_FORWARD && next - g->done[backward_step(g->p, index)] >= g->most_ahead[index])
    return INFINITY;
  double input = s->after < 0 ? 0 : g->ends[s->after * g->p->micro_batches + next] + s->delay;
  return later(input, g->ranks[s->rank].clock);
}

typedef struct option {
  int step;
  double start;
} option;

static void prefer_sooner(option *best, option other) {
  if (other.start < best->start) *best = other;
}

static void choose(greedy *g, int rank) {
  const search_problem *p = g->p;
  option forward = {-1, INFINITY}, unfit = forward, backward = forward, weights = forward;
  for (int chunk = p->chunks - 1; chunk >= 0; chunk--) {
    int stage = p->rank_stages[rank * p->chunks + chunk], back = backward_step(p, stage);
    prefer_sooner(forward_fits(g, stage) ? &forward : &unfit, (option){stage, earliest_start(g, stage)});
    prefer_sooner(&backward, (option){back, earliest_start(g, back)});
    prefer_sooner(&weights, (option){weight_step(p, stage), earliest_start(g, weight_step(p, stage))});
  }
  option best = g->rule.forward_first ? forward : backward;
  prefer_sooner(&best, g->rule.forward_first ? backward : forward);
  if (weights.step >= 0) {
    bool makes_room = g->rule.forward_first && forward.start > weights.start && unfit.start <= weights.start;
    if (makes_room || best.start > weights.start + g->rule.patience * p->steps[weights.step].time)
      best = weights;
  }
  g->ranks[rank].choice = best.step;
  agenda_set(&g->agenda, rank, best.start);
}

static void take(greedy *g, int rank, search_order *order) {
  const search_problem *p = g->p;
  greedy_rank *r = &g->ranks[rank];
  int index = r->choice;
  const step *s = &p->steps[index];
  r->clock = g->agenda.times[rank] + s->time;
  r->memory += s->takes - s->frees;
  order->jobs[rank * p->jobs_per_rank + r->listed++] = (search_job){index, g->done[index]};
  g->ends[index * p->micro_batches + g->done[index]++] = r->clock;
  choose(g, rank);
  if (index + 1 < p->step_count && s[1].receives) choose(g, s[1].rank);
}

void list_greedily(arena *a, const search_problem *p, greedy_rule rule, search_order *order) {
  a = arena_new(a);
  greedy g = {.p = p,
              .rule = rule,
              .ranks = arena_alloc(a, (size_t)p->rank_count, sizeof *g.ranks),
              .done = arena_ints(a, (size_t)p->step_count, 0),
              .most_ahead = arena_ints(a, (size_t)p->stage_count, 0),
              .ends = arena_alloc(a, (size_t)p->job_count, sizeof *g.ends),
              .agenda = agenda_new(a, p->rank_count)};
  for (int stage = 0; stage < p->stage_count; stage++) {
    double periods = p->period > 0 ? chain_time(p, stage, backward_step(p, stage)) / p->period : 0;
    g.most_ahead[stage] = (int)fmax(1, fmin(ceil(rule.depth * periods) + rule.extra, p->micro_batches));
  }
  choose(&g, p->steps[0].rank);
  for (int rank; (rank = agenda_next(&g.agenda)) >= 0;) take(&g, rank, order);
  order->time = 0;
  for (int rank = 0; rank < p->rank_count; rank++)
    order->time = g.ranks[rank].listed < p->jobs_per_rank
                      ? INFINITY
                      : later(order->time, g.ranks[rank].clock + p->credit[rank]);
  arena_free(a);
}
