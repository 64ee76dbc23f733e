#include "passes/search/draft.h"

draft draft_new(arena *a, const search_problem *p, aim aim, search_order *order) {
  draft d = {p,
             order,
             arena_alloc(a, (size_t)p->rank_count, sizeof *d.ranks),
             arena_ints(a, (size_t)p->step_count, 0),
             arena_alloc(a, (size_t)p->job_count, sizeof *d.ends),
             aim,
             0};
  for (int rank = 0; rank < p->rank_count; rank++) d.ranks[rank].deadline = aim.target - p->credit[rank];
  for (const step *s = p->steps; s < p->steps + p->step_count; s++)
    d.ranks[s->rank].deadline -= s->time * p->micro_batches;
  return d;
}

void draft_add(draft *d, int index, double start) {
  const step *s = &d->p->steps[index];
  draft_rank *r = &d->ranks[s->rank];
  d->overrun = later(d->overrun, start - r->deadline);
  r->clock = start + s->time;
  r->deadline += s->time;
  r->memory += s->takes - s->frees;
  d->order->jobs[s->rank * d->p->jobs_per_rank + r->listed++] = (search_job){index, d->done[index]};
  d->ends[index * d->p->micro_batches + d->done[index]++] = r->clock;
}

void draft_finish(draft *d) {
  d->order->time = 0;
  for (int rank = 0; rank < d->p->rank_count; rank++) {
    const draft_rank *r = &d->ranks[rank];
    d->order->time =
        later(d->order->time, r->listed < d->p->jobs_per_rank ? INFINITY : r->clock + d->p->credit[rank]);
  }
}
