#include "passes/order/order_messages.h"

#include <stdlib.h>

#include "passes/timing/simulate.h"

typedef struct ended_job {
  double end;
  int sequence;
  job job;
} ended_job;

static int compare_ends(const void *left, const void *right) {
  const ended_job *l = left, *r = right;
  if (l->end != r->end) return l->end < r->end ? -1 : 1;
  return l->sequence - r->sequence;
}

static void add_with_messages(pipeline *p, job j) {
  bool forward = j.type == JOB_FORWARD, talks = j.type != JOB_BACKWARD_W;
  job_type receive = forward ? JOB_RECV_FORWARD : JOB_RECV_BACKWARD;
  if (talks && !cut_is_remote(p, j.stage - forward)) add_job(p, receive, j.stage, j.micro_batch);
  add_job(p, j.type, j.stage, j.micro_batch);
  if (!talks) return;
  add_job(p, forward ? JOB_SEND_FORWARD : JOB_SEND_BACKWARD, j.stage, j.micro_batch);
  if (cut_is_remote(p, j.stage - !forward)) add_job(p, receive, j.stage + (forward ? 1 : -1), j.micro_batch);
}

/* Ordering by ends posts each receive before the job during which its data is sent. */
pipeline *order_messages(arena *a, const pipeline *computing, const stage_costs *costs) {
  arena *scratch = arena_new(a);
  const timeline *t = simulate(scratch, computing, costs);
  ended_job *all = arena_alloc(scratch, pass_count(computing) / 2 * 3, sizeof *all);
  size_t count = 0;
  for (int r = 0; r < computing->rank_count; r++)
    for (int i = 0; i < computing->jobs[r].count; i++)
      all[count++] =
          (ended_job){t->ranks[r].jobs[i].end, t->ranks[r].jobs[i].sequence, computing->jobs[r].items[i]};
  qsort(all, count, sizeof *all, compare_ends);
  pipeline *ordered = pipeline_like(a, computing);
  for (size_t i = 0; i < count; i++) add_with_messages(ordered, all[i].job);
  arena_free(scratch);
  return ordered;
}
