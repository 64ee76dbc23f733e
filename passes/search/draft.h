/* An order that is being listed job by job, with the times so far. */
#ifndef PASSES_SEARCH_DRAFT_H
#define PASSES_SEARCH_DRAFT_H

#include "passes/search/problem.h"

typedef struct draft_rank {
  double clock, memory;
  double deadline; /* the latest start of its next job that could still meet the target */
  int listed;
} draft_rank;

typedef struct draft {
  const search_problem *p;
  search_order *order;
  draft_rank *ranks;
  int *done;    /* per step: how many micro-batches */
  double *ends; /* [step * micro_batches + micro_batch] */
  aim aim;
  double overrun; /* the most by which any rank has missed a deadline */
} draft;

draft draft_new(arena *a, const search_problem *problem, aim aim, search_order *order);
/* Lists the step's next micro-batch, to start then. */
void draft_add(draft *d, int index, double start);
/* Sets the order's time: INFINITY where jobs are missing. */
void draft_finish(draft *d);

/* When the step's next micro-batch could start; INFINITY where there is none, or its input is not listed. */
static inline double draft_start(const draft *d, int index) {
  const step *s = &d->p->steps[index];
  int next = d->done[index];
  if (next == (s->after < 0 ? d->p->micro_batches : d->done[s->after])) return INFINITY;
  double input = s->after < 0 ? 0 : d->ends[s->after * d->p->micro_batches + next] + s->delay;
  return later(input, d->ranks[s->rank].clock);
}

static inline bool draft_is_useless(const draft *d) { return d->aim.target + d->overrun > d->aim.useless; }

/* Whether the rank may idle until `start`. */
static inline bool draft_can_wait(const draft *d, int rank, double start, double margin) {
  return start - d->ranks[rank].deadline <= later(d->overrun, margin);
}

#endif
