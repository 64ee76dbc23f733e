#include "passes/search/problem.h"

#include <math.h>
#include <string.h>

static void add_stage(search_problem *p, int stage) {
  const stage_costs *c = &p->request->costs[stage];
  int rank = p->request->placed->stage_rank[stage], back = backward_step(p, stage);
  p->steps[stage] =
      (step){JOB_FORWARD, stage, rank, stage - 1, .time = c->forward, .takes = c->forward_memory};
  p->steps[back] =
      (step){JOB_BACKWARD_B, stage, rank, back - 1, .time = c->backward_b, .frees = -c->backward_b_memory};
  p->steps[weight_step(p, stage)] =
      (step){JOB_BACKWARD_W, stage, rank, back, .time = c->backward_w, .frees = -c->backward_w_memory};
  p->room[rank] -= c->fixed_memory;
  p->rank_stages[rank * p->chunks + stage / p->rank_count] = stage;
}

static void link_steps(search_problem *p) {
  for (step *s = p->steps + 1; s < p->steps + p->step_count; s++) {
    const step *source = &p->steps[s->after];
    s->receives = source->rank != s->rank;
    if (s->receives)
      s->delay = p->request->costs[s->stage < source->stage ? s->stage : source->stage].transfer;
    s->earliest = source->earliest + source->time + s->delay;
  }
}

search_problem *search_problem_new(arena *a, const search_request *request) {
  const pipeline *placed = request->placed;
  if (placed->stage_count > MAX_SEARCHED_CHUNKS * placed->rank_count)
    fail(a->context, PS_ERROR_INPUT,
         "%d chunks are past the limit of %d for auto and zbvpp; interleaved takes any number",
         placed->stage_count / placed->rank_count, MAX_SEARCHED_CHUNKS);
  search_problem *p = arena_alloc(a, 1, sizeof *p);
  *p = (search_problem){.request = request,
                        .rank_count = placed->rank_count,
                        .stage_count = placed->stage_count,
                        .chunks = placed->stage_count / placed->rank_count,
                        .micro_batches = placed->micro_batches,
                        .step_count = 3 * placed->stage_count};
  p->job_count = p->step_count * p->micro_batches;
  p->jobs_per_rank = p->job_count / p->rank_count;
  p->steps = arena_alloc(a, (size_t)p->step_count, sizeof *p->steps);
  p->rank_stages = arena_ints(a, (size_t)p->stage_count, 0);
  p->room = arena_alloc(a, (size_t)p->rank_count, sizeof *p->room);
  p->credit = arena_alloc(a, (size_t)p->rank_count, sizeof *p->credit);
  for (int r = 0; r < p->rank_count; r++) p->room[r] = memory_allowed(request->memory_limit);
  for (int stage = 0; stage < p->stage_count; stage++) add_stage(p, stage);
  link_steps(p);
  double *busy = arena_alloc(a, (size_t)p->rank_count, sizeof *busy);
  for (int i = 0; i < p->step_count; i++) busy[p->steps[i].rank] += p->steps[i].time;
  for (int r = 0; r < p->rank_count; r++) {
    p->period = fmax(p->period, busy[r]);
    if (request->objective == OBJECTIVE_SPAN)
      p->credit[r] = -p->steps[p->rank_stages[r * p->chunks]].earliest;
  }
  p->mean_time = p->period / (3 * p->chunks);
  return p;
}

search_order search_order_new(arena *a, const search_problem *problem) {
  return (search_order){arena_alloc(a, (size_t)problem->job_count, sizeof(search_job)), INFINITY};
}

void search_order_copy(const search_problem *problem, search_order *to, const search_order *from) {
  memcpy(to->jobs, from->jobs, (size_t)problem->job_count * sizeof *to->jobs);
  to->time = from->time;
}

void search_order_read(const search_problem *problem, search_order *to, const pipeline *from) {
  search_job *next = to->jobs;
  for (int r = 0; r < from->rank_count; r++)
    for (int i = 0; i < from->jobs[r].count; i++) {
      job j = from->jobs[r].items[i];
      if (j.type == JOB_FORWARD) *next++ = (search_job){j.stage, j.micro_batch};
      if (job_passes_gradient(j.type)) *next++ = (search_job){backward_step(problem, j.stage), j.micro_batch};
      if (j.type == JOB_BACKWARD || j.type == JOB_BACKWARD_W)
        *next++ = (search_job){weight_step(problem, j.stage), j.micro_batch};
    }
}

pipeline *search_order_lists(arena *a, const search_problem *problem, const search_order *order) {
  pipeline *lists = pipeline_like(a, problem->request->placed);
  for (int i = 0; i < problem->job_count; i++) {
    const step *s = &problem->steps[order->jobs[i].step];
    add_job(lists, s->type, s->stage, order->jobs[i].micro_batch);
  }
  return lists;
}
