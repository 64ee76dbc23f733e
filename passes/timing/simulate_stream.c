/* The simulation in which messages queue for one stream on each rank. */
#include "passes/timing/simulate.h"

typedef struct posted_message {
  int pass; /* the pass_index of the job that makes it */
  int cut, peer;
  double time;
} posted_message;

typedef struct stream_rank {
  posted_message *queue;
  int posted, moved, finished;
  bool has_posted_input; /* for the job at `finished` */
  bool awake;
  double clock, stream_clock, gradient_clock;
} stream_rank;

typedef struct streams {
  const pipeline *p;
  const stage_costs *costs;
  stream_rank *ranks;
  unsigned *job_types; /* per stage, as bits */
  double *arrival;     /* by pass_index; INFINITY until known */
  time_span *last_job; /* of each stage, so far */
  int *awake, awake_count;
} streams;

static void wake(streams *s, int rank) {
  if (!s->ranks[rank].awake) s->awake[s->awake_count++] = rank;
  s->ranks[rank].awake = true;
}

static void post(streams *s, job message) {
  int cut = message_cut(message), rank = s->p->stage_rank[message.stage];
  if (!cut_is_remote(s->p, cut)) return;
  bool forward = job_moves_forward(message.type);
  stream_rank *r = &s->ranks[rank];
  r->queue[r->posted++] =
      (posted_message){pass_index(s->p, forward, cut + !forward, message.micro_batch), cut,
                       s->p->stage_rank[message.stage == cut ? cut + 1 : cut], r->clock};
}

/* Where a stage lists no jobs of the message's type, the compute job holds the message. */
static void post_if_held(streams *s, job computing, job_type type) {
  if (!(s->job_types[computing.stage] & 1U << type))
    post(s, (job){type, computing.stage, computing.micro_batch, 0});
}

static bool run_job(streams *s, stream_rank *r, job j) {
  bool forward = j.type == JOB_FORWARD, talks = forward || job_passes_gradient(j.type);
  if (job_is_message(j.type)) post(s, j);
  if (talks && cut_is_remote(s->p, j.stage - forward)) {
    if (!r->has_posted_input) post_if_held(s, j, forward ? JOB_RECV_FORWARD : JOB_RECV_BACKWARD);
    double arrival = s->arrival[pass_index(s->p, forward, j.stage + (forward ? -1 : 1), j.micro_batch)];
    r->has_posted_input = arrival == INFINITY;
    if (r->has_posted_input) return false;
    r->clock = fmax(r->clock, arrival);
  }
  if (j.type == JOB_REDUCE_GRAD)
    r->gradient_clock =
        time_gradient_sums(s->last_job[j.stage], r->gradient_clock, s->costs[j.stage].reduce_grad).end;
  if (j.type == JOB_OPT) r->clock = fmax(r->clock, r->gradient_clock);
  if (job_computes(j.type)) s->last_job[j.stage] = (time_span){r->clock, r->clock + job_time(s->costs, j)};
  r->clock += job_time(s->costs, j);
  if (talks) post_if_held(s, j, forward ? JOB_SEND_FORWARD : JOB_SEND_BACKWARD);
  return true;
}

static bool move_message(streams *s, int rank) {
  stream_rank *r = &s->ranks[rank];
  if (r->moved == r->posted) return false;
  const posted_message *ours = &r->queue[r->moved];
  stream_rank *peer = &s->ranks[ours->peer];
  if (peer->moved == peer->posted || peer->queue[peer->moved].pass != ours->pass) return false;
  double start =
      fmax(fmax(ours->time, peer->queue[peer->moved].time), fmax(r->stream_clock, peer->stream_clock));
  s->arrival[ours->pass] = r->stream_clock = peer->stream_clock = start + s->costs[ours->cut].transfer;
  r->moved++;
  peer->moved++;
  wake(s, ours->peer);
  return true;
}

static void advance(streams *s, int rank) {
  stream_rank *r = &s->ranks[rank];
  const job_list *jobs = &s->p->jobs[rank];
  do {
    while (r->finished < jobs->count && run_job(s, r, jobs->items[r->finished])) r->finished++;
  } while (move_message(s, rank));
}

double simulate_one_stream(arena *a, const pipeline *p, const stage_costs *costs) {
  a = arena_new(a);
  streams s = {.p = p,
               .costs = costs,
               .ranks = arena_alloc(a, (size_t)p->rank_count, sizeof *s.ranks),
               .job_types = arena_alloc(a, (size_t)p->stage_count, sizeof *s.job_types),
               .arrival = unknown_pass_times(a, p),
               .last_job = arena_alloc(a, (size_t)p->stage_count, sizeof(time_span)),
               .awake = arena_ints(a, (size_t)p->rank_count, 0)};
  for (int r = 0; r < p->rank_count; r++) {
    size_t passes = 0;
    for (const job *j = p->jobs[r].items; j < p->jobs[r].items + p->jobs[r].count; j++) {
      s.job_types[j->stage] |= 1U << j->type;
      passes += j->type == JOB_FORWARD || job_passes_gradient(j->type);
    }
    s.ranks[r].queue = arena_alloc(a, 2 * passes, sizeof(posted_message));
    wake(&s, r);
  }
  while (s.awake_count) {
    int rank = s.awake[--s.awake_count];
    advance(&s, rank);
    s.ranks[rank].awake = false;
  }
  double makespan = 0;
  for (int r = 0; r < p->rank_count; r++)
    makespan = fmax(makespan, s.ranks[r].finished < p->jobs[r].count ? INFINITY : s.ranks[r].clock);
  arena_free(a);
  return makespan < INFINITY ? makespan : 0;
}
