/* A time that no order can beat. Each rank must do its work, and must idle twice: at the start, once its
 * memory is full and no gradient can have come back; and at the end, while its last micro-batch goes round
 * and it has only the backward work that its memory could hold. */
#include <math.h>

#include "passes/search/problem.h"

/* Where a rank's chunks differ, it is given the longest times and the smallest memory of any of them. */
typedef struct rank_summary {
  int lowest, highest; /* stages */
  double room, jobs;   /* `jobs` of each kind */
  double forward_work, weight_work, work;
  double forward, backward_b, backward_w;
  double activation, kept_for_weights;
  double held; /* the most activations that fit */
} rank_summary;

static double how_many_fit(double room, double each, double most) {
  return each > 0 ? fmin(floor(fmax(room, 0) / each), most) : most;
}

static rank_summary summarize(const search_problem *p, int rank) {
  const int *stages = &p->rank_stages[rank * p->chunks];
  rank_summary s = {.lowest = stages[0],
                    .highest = stages[p->chunks - 1],
                    .room = p->room[rank],
                    .jobs = p->chunks * p->micro_batches,
                    .activation = INFINITY,
                    .kept_for_weights = INFINITY};
  for (int chunk = 0; chunk < p->chunks; chunk++) {
    const stage_costs *c = &p->request->costs[stages[chunk]];
    s.forward_work += p->micro_batches * c->forward;
    s.weight_work += p->micro_batches * c->backward_w;
    s.work += p->micro_batches * (c->forward + c->backward_b + c->backward_w);
    s.forward = fmax(s.forward, c->forward);
    s.backward_b = fmax(s.backward_b, c->backward_b);
    s.backward_w = fmax(s.backward_w, c->backward_w);
    s.activation = fmin(s.activation, c->forward_memory);
    s.kept_for_weights = fmin(s.kept_for_weights, c->forward_memory + c->backward_b_memory);
  }
  s.held = how_many_fit(s.room, s.activation, s.jobs);
  return s;
}

/* The most backward work that can be left when the rank's last forward ends. */
static double backward_stock(const rank_summary *s) {
  double stock = 0;
  for (int whole = 1; whole <= s->held; whole++) {
    double halves = how_many_fit(s->room - whole * s->activation, s->kept_for_weights, s->jobs - whole);
    stock = fmax(stock, whole * (s->backward_b + s->backward_w) + halves * s->backward_w);
  }
  return fmin(stock, s->work - s->forward_work);
}

/* A stage that holds k activations starts a forward only after the backward k micro-batches before it. */
static double last_backward_by_memory(const search_problem *p, int stage) {
  const step *forward = &p->steps[stage];
  int held = (int)fmax(1, how_many_fit(p->room[forward->rank], forward->takes, p->micro_batches));
  int trips = (p->micro_batches - 1) / held + 1, followers = (p->micro_batches - 1) % held;
  return forward->earliest + trips * chain_time(p, stage, backward_step(p, stage)) +
         followers * forward->time;
}

/* The objective, given when the last backward_b of a stage ends: the stages before it have yet to finish. */
static double after_last_backward(const search_problem *p, int stage, double end) {
  const step *from = &p->steps[backward_step(p, stage)];
  double bound = 0;
  for (int below = 0; below <= stage; below++) {
    const step *weights = &p->steps[weight_step(p, below)];
    bound = fmax(bound, end + (weights->earliest - from->earliest - from->time) + weights->time +
                            p->credit[weights->rank]);
  }
  return bound;
}

static double rank_bound(const search_problem *p, int rank) {
  rank_summary s = summarize(p, rank);
  double start = p->steps[s.lowest].earliest;
  double first_gradient = p->steps[backward_step(p, s.highest)].earliest;
  double first_idle = fmax(0, first_gradient - start - fmin(s.held * s.forward, s.forward_work));
  double end = start + first_idle + s.work;
  /* Where all forwards fit in memory, the two idle stretches may be one and the same. */
  double last_forward = end - backward_stock(&s) - (s.held == s.jobs ? first_idle : 0);
  double round_trip = chain_time(p, s.highest, backward_step(p, s.lowest)) - p->steps[s.highest].time;
  double weights_left = 1 + how_many_fit(s.room - s.activation, s.kept_for_weights, s.jobs - 1);
  double last_backward =
      fmax(last_forward + round_trip, end - fmin(weights_left * s.backward_w, s.weight_work));
  last_backward = fmax(last_backward, last_backward_by_memory(p, s.lowest));
  return fmax(end + p->credit[rank], after_last_backward(p, s.lowest, last_backward));
}

double search_lower_bound(const search_problem *problem) {
  double bound = 0;
  for (int rank = 0; rank < problem->rank_count; rank++) bound = fmax(bound, rank_bound(problem, rank));
  return bound;
}
