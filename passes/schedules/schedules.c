#include "passes/schedules/schedules.h"

#include <strings.h>

const named_schedule *const named_schedules[] = {
    &schedule_1f1b, &schedule_fthenb, &schedule_eager1f1b, &schedule_interleaved, &schedule_looped_bfs,
    &schedule_zbh1, &schedule_zbh2,   &schedule_zbvpp,     &schedule_zbv,         &schedule_dualpipev,
    NULL,
};

const named_schedule *find_named_schedule(const char *name) {
  for (const named_schedule *const *s = named_schedules; *s; s++)
    if (strcasecmp((*s)->name, name) == 0 || ((*s)->other_name && strcasecmp((*s)->other_name, name) == 0))
      return *s;
  return NULL;
}

bool schedule_suits(const named_schedule *schedule, const pipeline *p) {
  int chunks = p->stage_count / p->rank_count;
  if (chunks * p->rank_count != p->stage_count || (!schedule->any_chunks && chunks != schedule->chunks))
    return false;
  for (int rank = 0; rank < p->rank_count; rank++)
    for (int chunk = 0; chunk < chunks; chunk++)
      if (p->stage_rank[placed_stage(schedule->placement, p->rank_count, rank, chunk)] != rank) return false;
  return !schedule->needs_micro_batch_per_stage || p->micro_batches >= p->stage_count;
}

job_lister **suitable_listers(arena *a, const pipeline *placed) {
  job_lister **listers = arena_alloc(a, sizeof named_schedules / sizeof *named_schedules, sizeof *listers);
  int count = 0;
  for (const named_schedule *const *s = named_schedules; *s; s++)
    if (schedule_suits(*s, placed)) listers[count++] = (*s)->list;
  return listers;
}

void add_next(stage_cursor *cursor, job_type type) {
  int *next = type == JOB_FORWARD      ? &cursor->forwards
              : type == JOB_BACKWARD_W ? &cursor->weights
                                       : &cursor->backwards;
  if (*next < cursor->pipeline->micro_batches) add_job(cursor->pipeline, type, cursor->stage, *next);
  ++*next;
  cursor->weights += type == JOB_BACKWARD;
}

void list_alternating(pipeline *p, int stage, int ahead, int lag) {
  stage_cursor c = {.pipeline = p, .stage = stage};
  while (c.forwards < min_int(ahead, p->micro_batches)) add_next(&c, JOB_FORWARD);
  while (c.backwards < p->micro_batches) {
    add_next(&c, lag == WHOLE_BACKWARD ? JOB_BACKWARD : JOB_BACKWARD_B);
    if (lag != WHOLE_BACKWARD && c.backwards > lag) add_next(&c, JOB_BACKWARD_W);
    add_next(&c, JOB_FORWARD);
  }
  while (c.weights < p->micro_batches) add_next(&c, JOB_BACKWARD_W);
}

/* A gradient leaves only after the next forward's input has come: the other way round, two neighbours would
 * both be sending. */
void add_paddle_messages(pipeline *p) {
  for (int rank = 0; rank < p->rank_count; rank++) {
    job_list computing = p->jobs[rank];
    p->jobs[rank] = (job_list){0};
    const job *unsent = NULL;
    for (const job *j = computing.items; j < computing.items + computing.count; j++) {
      if (j->type == JOB_FORWARD) add_job(p, JOB_RECV_FORWARD, j->stage, j->micro_batch);
      if (unsent) add_job(p, JOB_SEND_BACKWARD, unsent->stage, unsent->micro_batch);
      add_job(p, j->type, j->stage, j->micro_batch);
      unsent = j->type == JOB_BACKWARD ? j : NULL;
    }
    if (unsent) add_job(p, JOB_SEND_BACKWARD, unsent->stage, unsent->micro_batch);
  }
}
