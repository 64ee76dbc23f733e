/* Moves all the backward_w at once. Taking one from the middle of a list to its end shifts every job between,
 * which pays only if the other ranks do likewise; small changes never find that. */
#include "passes/search/draft.h"

typedef struct refilled_rank {
  const search_job *next, *end; /* in the old order */
  int *owed;                    /* a queue of backward_w steps */
  int owed_count, paid;
} refilled_rank;

static void pay_weights(draft *d, refilled_rank *r, int rank) {
  draft_add(d, r->owed[r->paid++], d->ranks[rank].clock);
}

static bool weights_go_first(const draft *d, int index, int weights, double least_gap) {
  const step *s = &d->p->steps[index];
  const draft_rank *r = &d->ranks[s->rank];
  double start = draft_start(d, index), gap = start - r->clock;
  return r->memory + s->takes > d->p->room[s->rank] ||
         (gap > 0 && (gap >= least_gap * d->p->steps[weights].time ||
                      !draft_can_wait(d, s->rank, start, d->aim.margin)));
}

/* Returns whether it listed anything. */
static bool advance(draft *d, refilled_rank *r, int rank, double least_gap) {
  int listed = d->ranks[rank].listed;
  for (; r->next < r->end; r->next++) {
    int index = r->next->step;
    const step *s = &d->p->steps[index];
    if (s->type == JOB_BACKWARD_W) continue;
    if (draft_start(d, index) == INFINITY) break;
    while (r->paid < r->owed_count && weights_go_first(d, index, r->owed[r->paid], least_gap))
      pay_weights(d, r, rank);
    draft_add(d, index, draft_start(d, index));
    if (s->type == JOB_BACKWARD_B) r->owed[r->owed_count++] = weight_step(d->p, s->stage);
  }
  while (r->next == r->end && r->paid < r->owed_count) pay_weights(d, r, rank);
  return d->ranks[rank].listed > listed;
}

void refill_weights(arena *a, const search_problem *p, const search_order *from, aim aim, double least_gap,
                    search_order *to) {
  a = arena_new(a);
  draft d = draft_new(a, p, aim, to);
  refilled_rank *ranks = arena_alloc(a, (size_t)p->rank_count, sizeof *ranks);
  for (int rank = 0; rank < p->rank_count; rank++) {
    const search_job *first = &from->jobs[rank * p->jobs_per_rank];
    ranks[rank] = (refilled_rank){first, first + p->jobs_per_rank,
                                  arena_ints(a, (size_t)p->jobs_per_rank / 3, 0), 0, 0};
  }
  /* Up the ranks and down again, as micro-batches go. */
  for (bool moved = true; moved && !draft_is_useless(&d);) {
    moved = false;
    for (int rank = 0; rank < p->rank_count; rank++) moved |= advance(&d, &ranks[rank], rank, least_gap);
    for (int rank = p->rank_count - 1; rank >= 0; rank--) moved |= advance(&d, &ranks[rank], rank, least_gap);
  }
  draft_finish(&d);
  arena_free(a);
}
