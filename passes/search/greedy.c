/* List scheduling: first orders for any costs and memory limit. */
#include "passes/search/agenda.h"
#include "passes/search/draft.h"

typedef struct greedy {
  draft draft;
  greedy_rule rule;
  int *most_ahead; /* per stage: forwards whose backward_b has not run */
  int *choices;    /* per rank: the step that it takes next, as things stand */
  agenda agenda;
} greedy;

typedef struct option {
  int step;
  double start;
} option;

/* The soonest job of each kind that a rank could take. */
typedef struct options {
  option forward, backward, weights;
  option crowded_out; /* a forward that does not fit */
  option leader;      /* a forward or backward_b of the first micro-batch, for which every rank is waiting */
} options;

/* Later chunks keep room for one micro-batch each, so the oldest micro-batch can always go on. */
static bool forward_fits(const draft *d, int rank, int chunk) {
  const search_problem *p = d->p;
  const int *stages = &p->rank_stages[rank * p->chunks];
  double needed = d->ranks[rank].memory + p->steps[stages[chunk]].takes;
  while (++chunk < p->chunks)
    if (d->done[stages[chunk]] == d->done[weight_step(p, stages[chunk])])
      needed += p->steps[stages[chunk]].takes;
  return needed <= p->room[rank];
}

static option sooner(option preferred, option other) {
  return other.start < preferred.start ? other : preferred;
}

static options find_options(const greedy *g, int rank) {
  const draft *d = &g->draft;
  option none = {-1, INFINITY};
  options o = {none, none, none, none, none};
  for (int chunk = d->p->chunks - 1; chunk >= 0; chunk--) {
    int stage = d->p->rank_stages[rank * d->p->chunks + chunk];
    int back = backward_step(d->p, stage), weights = weight_step(d->p, stage);
    option forward = {stage, draft_start(d, stage)}, backward = {back, draft_start(d, back)};
    int ahead = d->done[stage] - d->done[back];
    bool forwards_turn = g->rule.in_turn && d->done[back] && ahead < g->most_ahead[stage] &&
                         d->done[stage] < d->p->micro_batches;
    if (!forwards_turn) o.backward = sooner(o.backward, backward);
    o.weights = sooner(o.weights, (option){weights, draft_start(d, weights)});
    if (!d->done[back]) o.leader = sooner(o.leader, backward);
    if (forward.start == INFINITY || ahead >= g->most_ahead[stage]) continue;
    if (!forward_fits(d, rank, chunk)) {
      o.crowded_out = sooner(o.crowded_out, forward);
      continue;
    }
    o.forward = sooner(o.forward, forward);
    if (!d->done[stage]) o.leader = sooner(o.leader, forward);
  }
  return o;
}

/* Whether to leave `ready` alone, since it would hold up `wanted`. */
static bool worth_waiting(const draft *d, int rank, option ready, option wanted, double margin) {
  if (wanted.step < 0) return false;
  return wanted.start <= ready.start || (draft_can_wait(d, rank, wanted.start, margin) &&
                                         wanted.start < ready.start + d->p->steps[ready.step].time);
}

static option choose(const greedy *g, int rank) {
  const draft *d = &g->draft;
  options o = find_options(g, rank);
  option best = g->rule.forward_first ? sooner(o.forward, o.backward) : sooner(o.backward, o.forward);
  if (worth_waiting(d, rank, best, o.leader, d->aim.margin)) best = o.leader;
  if (o.weights.step < 0) return best;
  if (g->rule.forward_first && o.crowded_out.start <= o.weights.start && o.forward.start > o.weights.start)
    return o.weights;
  bool draining = d->done[d->p->rank_stages[rank * d->p->chunks]] == d->p->micro_batches;
  if ((draining || g->rule.patient) && worth_waiting(d, rank, o.weights, best, 0)) return best;
  return sooner(best, o.weights);
}

static void reconsider(greedy *g, int rank) {
  option chosen = choose(g, rank);
  g->choices[rank] = chosen.step;
  agenda_set(&g->agenda, rank, chosen.start);
}

int list_greedily(arena *a, const search_problem *p, greedy_rule rule, search_order *order) {
  a = arena_new(a);
  greedy g = {draft_new(a, p, rule.aim, order), rule, arena_ints(a, (size_t)p->stage_count, 0),
              arena_ints(a, (size_t)p->rank_count, -1), agenda_new(a, p->rank_count)};
  for (int stage = 0; stage < p->stage_count; stage++) {
    double periods = p->period > 0 ? chain_time(p, stage, backward_step(p, stage)) / p->period : 0;
    g.most_ahead[stage] = (int)fmin(ceil(rule.depth * periods) + 1, p->micro_batches);
  }
  reconsider(&g, p->steps[0].rank);
  int listed = 0;
  for (int rank; !draft_is_useless(&g.draft) && (rank = agenda_next(&g.agenda)) >= 0; listed++) {
    int index = g.choices[rank];
    const step *s = &p->steps[index];
    if (rule.in_turn && s->type == JOB_BACKWARD_B && !g.draft.done[index])
      g.most_ahead[s->stage] = g.draft.done[s->stage];
    draft_add(&g.draft, index, g.agenda.times[rank]);
    reconsider(&g, rank);
    if (index + 1 < p->step_count && s[1].receives) reconsider(&g, s[1].rank);
  }
  draft_finish(&g.draft);
  arena_free(a);
  return listed;
}
