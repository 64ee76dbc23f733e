#include "passes/search/block.h"

#include <math.h>
#include <stdlib.h>

block block_new(arena *a, const search_problem *p) {
  return (block){.problem = p,
                 .bookings = arena_alloc(a, (size_t)p->step_count, sizeof(booking)),
                 .counts = arena_ints(a, (size_t)p->rank_count, 0),
                 .ends = arena_alloc(a, 2 * (size_t)p->stage_count, sizeof(double))};
}

static int steps_per_rank(const block *b) { return 3 * b->problem->chunks; }
static booking *bookings_of(const block *b, int rank) { return &b->bookings[rank * steps_per_rank(b)]; }

/* Returns the step's end; INFINITY where no gap is long enough. */
static double book(block *b, int index, double ready) {
  const step *steps = b->problem->steps, *s = &steps[index];
  booking *list = bookings_of(b, s->rank);
  int count = b->counts[s->rank], lap = (int)(ready / b->period), at = 0;
  double phase = later(0, ready - lap * b->period);
  while (at < count && list[at].phase <= phase) at++;
  for (int tried = 0; count; tried++, at++) {
    if (tried > count) return INFINITY;
    if (at > count) at = 1, lap++, phase -= b->period;
    const booking *before = &list[(at ? at : count) - 1];
    double opens = before->phase + steps[before->step].time - (at ? 0 : b->period);
    double closes = at < count ? list[at].phase : list[0].phase + b->period;
    b->as_written &= s->type == JOB_BACKWARD_W || opens <= phase;
    phase = later(phase, opens);
    if (phase + s->time <= closes) break;
  }
  if (phase >= b->period) at = 0, lap++, phase -= b->period;
  for (int i = b->counts[s->rank]++; i > at; i--) list[i] = list[i - 1];
  list[at] = (booking){index, lap, phase};
  return lap * b->period + phase + s->time;
}

static int waits_before(const search_problem *p, const block_recipe *r, int index) {
  const step *s = &p->steps[index];
  if (index == p->stage_count) return r->turn_waits[TURN_AT_LOSS];
  if (abs(s->rank - s[-1].rank) != 1)
    return r->turn_waits[index < p->stage_count ? TURN_OF_FORWARDS : TURN_OF_BACKWARDS];
  bool up = s->rank > s[-1].rank;
  int links = p->rank_count - 1, link = r->from_top ? links - 1 - (s->rank - up) : s->rank - up;
  return (r->link_waits / links + (link < r->link_waits % links) + up) / 2;
}

/* In the steady state. A step that is n laps late has run n times less than one that is not. */
static bool rank_fits(const block *b, int rank) {
  const search_problem *p = b->problem;
  const booking *first = bookings_of(b, rank), *end = first + steps_per_rank(b);
  double memory = 0;
  for (const booking *k = first; k < end; k++) {
    const step *s = &p->steps[k->step];
    memory -= k->lap * (s->takes - s->frees);
  }
  for (const booking *k = first; k < end; k++) {
    const step *s = &p->steps[k->step];
    if (memory + s->takes > p->room[rank]) return false;
    memory += s->takes - s->frees;
  }
  return true;
}

bool block_build(block *b, const block_recipe *recipe) {
  const search_problem *p = b->problem;
  b->period = recipe->period;
  b->as_written = true;
  for (int rank = 0; rank < p->rank_count; rank++) b->counts[rank] = 0;
  for (int i = 0; i < 2 * p->stage_count; i++) {
    double ready = i ? b->ends[i - 1] + p->steps[i].delay + waits_before(p, recipe, i) * p->mean_time : 0;
    b->ends[i] = book(b, i, ready);
    if (b->ends[i] == INFINITY) return false;
  }
  for (int stage = p->stage_count - 1; stage >= 0; stage--)
    if (book(b, weight_step(p, stage), b->ends[backward_step(p, stage)]) == INFINITY) return false;
  for (int rank = 0; rank < p->rank_count; rank++)
    if (!rank_fits(b, rank)) return false;
  return true;
}

/* Where in the period a rank's list begins makes no difference, so each counts from its first forward. */
uint64_t block_hash(const block *b) {
  uint64_t hash = 0;
  int count = steps_per_rank(b);
  for (int rank = 0; rank < b->problem->rank_count; rank++) {
    const booking *list = bookings_of(b, rank);
    int first = 0;
    while (list[first].step != b->problem->rank_stages[rank * b->problem->chunks]) first++;
    for (int i = first; i < first + count; i++) {
      const booking *k = &list[i % count];
      hash = (hash ^ (uint64_t)k->step) * 0x100000001b3U;
      hash = (hash ^ (uint64_t)(k->lap - i / count - list[first].lap)) * 0x100000001b3U;
    }
  }
  return hash;
}

void block_repeat(const block *b, search_order *order) {
  const search_problem *p = b->problem;
  search_job *next = order->jobs;
  for (int rank = 0; rank < p->rank_count; rank++) {
    const booking *first = bookings_of(b, rank), *end = first + steps_per_rank(b);
    for (int lap = 0; next < &order->jobs[(rank + 1) * p->jobs_per_rank]; lap++)
      for (const booking *k = first; k < end; k++)
        if (lap >= k->lap && lap - k->lap < p->micro_batches) *next++ = (search_job){k->step, lap - k->lap};
  }
}
