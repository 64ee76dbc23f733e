/* Justification, as in project scheduling: each job in its turn moves into the first gap on its rank where
 * its input has come and its memory fits. No job ends later than it did. With time reversed it pushes the
 * jobs to the end instead, which opens other gaps for the next pass. */
#include "passes/search/problem.h"

#include <math.h>
#include <string.h>

enum { MOST_OVERTAKEN = 256 };

typedef struct placed_job {
  search_job job;
  double start, end;
  double memory, peak; /* what the rank holds after it, and while it runs */
} placed_job;

typedef struct justifier {
  const search_problem *p;
  const search_order *order;
  bool reversed;
  double *ends;       /* [step * micro_batches + micro_batch]; INFINITY until it is placed */
  placed_job *placed; /* for each rank, one that marks its beginning, and then its jobs */
  int *counts;        /* per rank */
} justifier;

static double *end_of(const justifier *j, int index, int micro_batch) {
  return &j->ends[index * j->p->micro_batches + micro_batch];
}

static double ready_time(const justifier *j, search_job job) {
  const search_problem *p = j->p;
  const step *s = &p->steps[job.step];
  int before = job.micro_batch + (j->reversed ? 1 : -1);
  double ready = before >= 0 && before < p->micro_batches ? *end_of(j, job.step, before) : -INFINITY;
  if (!j->reversed)
    return s->after < 0 ? ready : later(ready, *end_of(j, s->after, job.micro_batch) + s->delay);
  if (job.step + 1 < 2 * p->stage_count)
    ready = later(ready, *end_of(j, job.step + 1, job.micro_batch) + s[1].delay);
  if (s->type == JOB_BACKWARD_B) ready = later(ready, *end_of(j, weight_step(p, s->stage), job.micro_batch));
  return ready;
}

static void place(justifier *j, placed_job *list, int count, search_job job, double ready) {
  const step *s = &j->p->steps[job.step];
  double takes = j->reversed ? s->frees : s->takes,
         kept = j->reversed ? s->frees - s->takes : s->takes - s->frees;
  double room = j->p->room[s->rank];
  int after = count;
  /* A job that starts no later than this one could is not overtaken: it may be its input, and take no time.
   */
  for (int i = count; i > 0 && i > count - MOST_OVERTAKEN; i--) {
    if (list[i].start <= ready || list[i].start < ready + s->time || list[i].peak + kept > room) break;
    if (list[i - 1].end + s->time <= list[i].start && list[i - 1].memory + takes <= room) after = i - 1;
  }
  for (int i = count; i > after; i--) {
    list[i + 1] = list[i];
    list[i + 1].memory += kept;
    list[i + 1].peak += kept;
  }
  double start = later(ready, list[after].end), memory = list[after].memory;
  list[after + 1] = (placed_job){job, start, start + s->time, memory + kept, memory + takes};
  *end_of(j, job.step, job.micro_batch) = start + s->time;
}

/* Returns whether it placed anything. */
static bool advance(justifier *j, int rank) {
  int length = j->p->jobs_per_rank, *count = &j->counts[rank], before = *count;
  for (; *count < length; ++*count) {
    search_job job = j->order->jobs[rank * length + (j->reversed ? length - 1 - *count : *count)];
    double ready = ready_time(j, job);
    if (ready == INFINITY) break;
    place(j, &j->placed[rank * (length + 1)], *count, job, ready);
  }
  return *count > before;
}

/* False for an order in which the ranks wait for each other, as jobs that take no time can make them. */
static bool run_pass(justifier *j, search_order *order) {
  const search_problem *p = j->p;
  int length = p->jobs_per_rank;
  for (int i = 0; i < p->job_count; i++) j->ends[i] = INFINITY;
  for (int rank = 0; rank < p->rank_count; rank++) {
    placed_job *list = &j->placed[rank * (length + 1)];
    list[0] =
        j->reversed ? (placed_job){.end = p->credit[rank], .memory = list[length].memory} : (placed_job){0};
    j->counts[rank] = 0;
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < p->rank_count; rank++) moved |= advance(j, rank);
    for (int rank = p->rank_count - 1; rank >= 0; rank--) moved |= advance(j, rank);
  }
  order->time = INFINITY;
  for (int rank = 0; rank < p->rank_count; rank++)
    if (j->counts[rank] < length) return false;
  order->time = 0;
  for (int rank = 0; rank < p->rank_count; rank++) {
    const placed_job *jobs = &j->placed[rank * (length + 1) + 1];
    for (int i = 0; i < length; i++) {
      order->jobs[rank * length + (j->reversed ? length - 1 - i : i)] = jobs[i].job;
      if (jobs[i].peak > p->room[rank]) order->time = INFINITY;
    }
    order->time = later(order->time, jobs[length - 1].end + p->credit[rank]);
  }
  return true;
}

void justify(arena *a, const search_problem *p, search_order *order) {
  a = arena_new(a);
  justifier j = {p,
                 order,
                 false,
                 arena_alloc(a, (size_t)p->job_count, sizeof *j.ends),
                 arena_alloc(a, (size_t)p->job_count + (size_t)p->rank_count, sizeof *j.placed),
                 arena_ints(a, (size_t)p->rank_count, 0)};
  for (int pass = 0; pass < 3; pass++) {
    j.reversed = pass == 1;
    if (!run_pass(&j, order)) break;
  }
  arena_free(a);
}
