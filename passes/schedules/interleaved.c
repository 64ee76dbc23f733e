/* 1F1B over several chunks a rank. Micro-batches go in groups; a group passes through a rank's chunks in
 * turn, upwards in forward and downwards in backward. rank 0: 0F0 0F1 2F0 2F1 0F2 2B0 0F3 2B1 2F2 0B0 2F3 0B1
 * 2B2 2B3 0B2 0B3 rank 1: 1F0 1F1 3F0 3B0 3F1 3B1 1F2 1B0 1F3 1B1 3F2 3B2 3F3 3B3 1B2 1B3 */
#include "passes/schedules/schedules.h"
#include "passes/timing/simulate.h"

typedef struct visit {
  int chunk, micro_batch;
} visit;

typedef struct tour {
  visit *visits; /* in forward's order */
  int count, chunks, largest_group;
} tour;

/* The first `large_count` groups have `size` micro-batches, and the others one fewer; the last may be short.
 */
static tour make_tour(const pipeline *p, int size, int large_count) {
  tour t = {.chunks = p->stage_count / p->rank_count, .largest_group = size};
  t.visits = arena_alloc(p->arena, (size_t)t.chunks * p->micro_batches, sizeof *t.visits);
  for (int group = 0, first = 0; first < p->micro_batches; group++) {
    int end = min_int(first + size - (group >= large_count), p->micro_batches);
    for (int chunk = 0; chunk < t.chunks; chunk++)
      for (int i = first; i < end; i++) t.visits[t.count++] = (visit){chunk, i};
    first = end;
  }
  return t;
}

static void add_visit(pipeline *p, const tour *t, int rank, job_type type, int at) {
  int chunk = type == JOB_FORWARD ? t->visits[at].chunk : t->chunks - 1 - t->visits[at].chunk;
  add_job(p, type, chunk * p->rank_count + rank, t->visits[at].micro_batch);
}

static void list_tour(pipeline *p, const tour *t, bool forwards_first) {
  for (int rank = 0; rank < p->rank_count; rank++) {
    int ahead = 2 * (p->rank_count - 1 - rank) + (t->chunks - 1) * t->largest_group + 1;
    if (forwards_first || ahead > t->count) ahead = t->count;
    for (int i = 0; i < ahead; i++) add_visit(p, t, rank, JOB_FORWARD, i);
    for (int i = 0; i < t->count; i++) {
      add_visit(p, t, rank, JOB_BACKWARD, i);
      if (i + ahead < t->count) add_visit(p, t, rank, JOB_FORWARD, i + ahead);
    }
  }
}

/* As in torch, no group is shorter than the pipeline: a short one can leave ranks waiting for each other. */
static void list_interleaved(pipeline *p) {
  int groups = p->micro_batches < p->rank_count ? 1 : p->micro_batches / p->rank_count;
  int size = (p->micro_batches + groups - 1) / groups;
  tour t = make_tour(p, size, p->micro_batches - groups * (size - 1));
  list_tour(p, &t, false);
}

static void list_as_paddle(pipeline *p) {
  tour t = make_tour(p, p->rank_count, p->micro_batches);
  list_tour(p, &t, p->micro_batches <= p->rank_count);
  if (!simulate(p->arena, p, unit_costs(p->arena, p->stage_count))->finishes) {
    notify(
        p->arena->context, PS_WARNING, (location){0},
        "Paddle's VPP order for %d ranks, %d micro-batches and %d chunks can never finish; this one differs "
        "from it, and can. Use it on every rank",
        p->rank_count, p->micro_batches, t.chunks);
    *p = *pipeline_like(p->arena, p);
    list_interleaved(p);
  }
  add_paddle_messages(p);
}

void list_vpp_split_backward(pipeline *p) {
  static const job_type phases[] = {JOB_FORWARD, JOB_BACKWARD_B, JOB_BACKWARD_W};
  tour t = make_tour(p, p->micro_batches, 1);
  for (int rank = 0; rank < p->rank_count; rank++)
    for (size_t phase = 0; phase < sizeof phases / sizeof *phases; phase++)
      for (int i = 0; i < t.count; i++) add_visit(p, &t, rank, phases[phase], i);
}

const named_schedule schedule_interleaved = {.name = "interleaved",
                                             .other_name = "vpp",
                                             .chunks = 2,
                                             .any_chunks = true,
                                             .list = list_interleaved,
                                             .list_as_paddle = list_as_paddle};
