/* Paddle gives each ordered pair of ranks one ring, with no tags. In a zigzag that ring carries both
 * activations and gradients, so a rank has to use a neighbour's results in the order in which they were made.
 */
#include "passes/schedules/schedules.h"

typedef struct channel {
  job_list consumers; /* of its messages, in the order of sending */
  int received;
} channel;

typedef struct relisting {
  pipeline *p;
  channel *channels;   /* [receiving rank * 2 + whether the sender is the rank above] */
  bool *sent, *listed; /* by the pass_index of the job that takes the message */
} relisting;

static int index_of(const relisting *r, job j) {
  return pass_index(r->p, j.type == JOB_FORWARD, j.stage, j.micro_batch);
}

/* NULL where the job needs no message. */
static channel *channel_into(const relisting *r, job j) {
  int from = j.stage + (j.type == JOB_FORWARD ? -1 : 1);
  if (j.type == JOB_BACKWARD_W || !cut_is_remote(r->p, min_int(from, j.stage))) return NULL;
  int rank = r->p->stage_rank[j.stage];
  return &r->channels[rank * 2 + (r->p->stage_rank[from] > rank)];
}

static void list_job(relisting *r, job j) {
  add_job(r->p, j.type, j.stage, j.micro_batch);
  if (j.type == JOB_BACKWARD_W) return;
  r->listed[index_of(r, j)] = true;
  j.stage += j.type == JOB_FORWARD ? 1 : -1;
  channel *onward = channel_into(r, j);
  if (!onward) return;
  job_list_add(r->p->arena, &onward->consumers, j);
  r->sent[index_of(r, j)] = true;
}

/* False while the job's message has not been sent. */
static bool list_in_turn(relisting *r, job j) {
  channel *from = channel_into(r, j);
  if (from && !r->sent[index_of(r, j)]) return false;
  if (!from) list_job(r, j);
  while (from && !r->listed[index_of(r, j)]) list_job(r, from->consumers.items[from->received++]);
  return true;
}

void receive_in_turn(pipeline *p) {
  arena *a = p->arena;
  const job_list *before = p->jobs;
  relisting r = {p, arena_alloc(a, 2 * (size_t)p->rank_count, sizeof(channel)),
                 arena_alloc(a, pass_count(p), sizeof(bool)), arena_alloc(a, pass_count(p), sizeof(bool))};
  int *next = arena_ints(a, (size_t)p->rank_count, 0);
  p->jobs = pipeline_like(a, p)->jobs;
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < p->rank_count; rank++)
      for (; next[rank] < before[rank].count && list_in_turn(&r, before[rank].items[next[rank]]);
           next[rank]++)
        moved = true;
  }
}
