#include "passes/timing/simulate.h"

#include <math.h>

#include "ir/plan/gradient_buckets.h"

typedef struct simulation {
  const pipeline *p;
  const stage_costs *costs;
  timeline *result;
  double *pass_end;    /* by pass_index; INFINITY until it has run */
  time_span *last_job; /* of each stage, so far */
  int *awake;          /* a stack of the ranks that may be able to go on */
  bool *is_awake;
  int awake_count, sequence;
} simulation;

static void wake_stage(simulation *s, int stage) {
  int rank = stage >= 0 && stage < s->p->stage_count ? s->p->stage_rank[stage] : -1;
  if (rank < 0 || s->is_awake[rank]) return;
  s->is_awake[rank] = true;
  s->awake[s->awake_count++] = rank;
}

static double end_of(const simulation *s, bool forward, int stage, int micro_batch) {
  if (stage < 0 || stage >= s->p->stage_count || s->p->stage_rank[stage] < 0) return 0;
  return s->pass_end[pass_index(s->p, forward, stage, micro_batch)];
}

static double delay_after(const simulation *s, int stage) {
  return cut_is_remote(s->p, stage) ? s->costs[stage].transfer : 0;
}

static double inputs_ready(const simulation *s, job j) {
  if (j.type == JOB_FORWARD) return end_of(s, true, j.stage - 1, j.micro_batch) + delay_after(s, j.stage - 1);
  if (j.type == JOB_BACKWARD_W) return end_of(s, false, j.stage, j.micro_batch);
  return fmax(end_of(s, true, j.stage, j.micro_batch),
              end_of(s, false, j.stage + 1, j.micro_batch) + delay_after(s, j.stage));
}

/* The gradients are taken to come evenly through the job, in equal buckets. */
time_span time_gradient_sums(time_span last_job, double stream_free, double cost) {
  double start = fmax(last_job.start + (last_job.end - last_job.start) / BUCKETS_A_STAGE, stream_free);
  start = fmax(start, last_job.end - cost + cost / BUCKETS_A_STAGE);
  return (time_span){start, start + cost};
}

static void time_reduction(const simulation *s, job j, rank_timeline *line) {
  timed_job *timed = &line->jobs[line->finished];
  time_span gradients = s->last_job[j.stage];
  time_span sums = time_gradient_sums(gradients, line->reduced, s->costs[j.stage].reduce_grad);
  timed->start = sums.start;
  line->reduced = timed->end = sums.end;
}

static void advance(simulation *s, int rank) {
  const job_list *jobs = &s->p->jobs[rank];
  rank_timeline *line = &s->result->ranks[rank];
  for (; line->finished < jobs->count; line->finished++) {
    job j = jobs->items[line->finished];
    double start = job_computes(j.type) ? fmax(line->last_end, inputs_ready(s, j)) : line->last_end;
    if (isinf(start)) return;
    if (j.type == JOB_OPT) start = fmax(start, line->reduced);
    line->last_end = start + job_time(s->costs, j);
    line->jobs[line->finished] =
        (timed_job){.start = start, .end = line->last_end, .sequence = s->sequence++};
    if (j.type == JOB_REDUCE_GRAD) time_reduction(s, j, line);
    if (!job_computes(j.type)) continue;
    s->last_job[j.stage] = (time_span){start, line->last_end};
    line->first_start = fmin(line->first_start, start);
    line->busy += job_time(s->costs, j);
    if (j.type == JOB_BACKWARD_W) continue;
    s->pass_end[pass_index(s->p, j.type == JOB_FORWARD, j.stage, j.micro_batch)] = line->last_end;
    wake_stage(s, j.stage + (j.type == JOB_FORWARD ? 1 : -1));
  }
}

static void time_message(const simulation *s, job j, timed_job *timed) {
  int cut = message_cut(j);
  if (!cut_is_remote(s->p, cut)) return;
  bool forward = job_moves_forward(j.type);
  timed->start = end_of(s, forward, forward ? cut : cut + 1, j.micro_batch);
  timed->end = timed->start + s->costs[cut].transfer;
}

/* On entry, peak_memory is the rank's fixed memory. */
static void follow_memory(const stage_costs *costs, const job_list *jobs, rank_timeline *line) {
  double held = line->peak_memory;
  for (int i = 0; i < jobs->count; i++) {
    job j = jobs->items[i];
    if (j.type == JOB_FORWARD) held += costs[j.stage].forward_memory;
    line->jobs[i].memory = held;
    line->peak_memory = fmax(line->peak_memory, held);
    if (job_passes_gradient(j.type)) held += costs[j.stage].backward_b_memory;
    if (j.type == JOB_BACKWARD || j.type == JOB_BACKWARD_W) held += costs[j.stage].backward_w_memory;
    line->jobs[i].memory_after = held;
  }
}

static void sum_up(const simulation *s) {
  timeline *t = s->result;
  double busy = 0;
  for (int stage = 0; stage < s->p->stage_count; stage++)
    if (s->p->stage_rank[stage] >= 0)
      t->ranks[s->p->stage_rank[stage]].peak_memory += s->costs[stage].fixed_memory;
  for (int r = 0; r < s->p->rank_count; r++) {
    const job_list *jobs = &s->p->jobs[r];
    rank_timeline *line = &t->ranks[r];
    t->finishes &= line->finished == jobs->count;
    for (int i = 0; i < jobs->count; i++)
      if (job_is_message(jobs->items[i].type)) time_message(s, jobs->items[i], &line->jobs[i]);
    follow_memory(s->costs, jobs, line);
    if (line->peak_memory > timeline_peak_memory(t)) t->fullest_rank = r;
    line->first_start = fmin(line->first_start, line->last_end);
    t->predicted.makespan = fmax(t->predicted.makespan, line->last_end);
    t->predicted.span = fmax(t->predicted.span, line->last_end - line->first_start);
    busy += line->busy / s->p->rank_count;
  }
  if (t->predicted.span > busy) t->predicted.bubble_rate = (t->predicted.span - busy) / t->predicted.span;
}

timeline *simulate(arena *a, const pipeline *p, const stage_costs *costs) {
  timeline *t = arena_alloc(a, 1, sizeof *t);
  *t = (timeline){.ranks = arena_alloc(a, (size_t)p->rank_count, sizeof *t->ranks), .finishes = true};
  for (int r = 0; r < p->rank_count; r++)
    t->ranks[r] = (rank_timeline){.jobs = arena_alloc(a, (size_t)p->jobs[r].count, sizeof(timed_job)),
                                  .first_start = INFINITY};
  arena *scratch = arena_new(a);
  simulation s = {.p = p,
                  .costs = costs,
                  .result = t,
                  .pass_end = unknown_pass_times(scratch, p),
                  .last_job = arena_alloc(scratch, (size_t)p->stage_count, sizeof(time_span)),
                  .awake = arena_ints(scratch, (size_t)p->rank_count, 0),
                  .is_awake = arena_alloc(scratch, (size_t)p->rank_count, sizeof(bool))};
  for (int stage = p->stage_count - 1; stage >= 0; stage--) wake_stage(&s, stage);
  while (s.awake_count) {
    int rank = s.awake[--s.awake_count];
    advance(&s, rank);
    s.is_awake[rank] = false;
  }
  sum_up(&s);
  arena_free(scratch);
  return t;
}

timeline *simulate_plan(arena *a, const ps_plan *plan, const stage_costs *costs) {
  return simulate(a, pipeline_of_plan(a, plan), costs);
}
