#include "passes/timing/pipeline.h"

int placed_stage(placement where, int rank_count, int rank, int chunk) {
  bool downwards = where == PLACEMENT_V && chunk % 2 == 1;
  return chunk * rank_count + (downwards ? rank_count - 1 - rank : rank);
}

pipeline *pipeline_like(arena *a, const pipeline *model) {
  pipeline *p = arena_copy(a, model, 1, sizeof *p);
  p->arena = a;
  p->stage_rank = arena_copy(a, model->stage_rank, (size_t)p->stage_count, sizeof *p->stage_rank);
  p->jobs = arena_alloc(a, (size_t)p->rank_count, sizeof *p->jobs);
  return p;
}

pipeline *pipeline_new(arena *a, int rank_count, int chunks, int micro_batches, placement where) {
  check_plan_size(a->context, rank_count * chunks, micro_batches);
  int *stage_rank = arena_ints(a, (size_t)rank_count * chunks, 0);
  for (int rank = 0; rank < rank_count; rank++)
    for (int chunk = 0; chunk < chunks; chunk++)
      stage_rank[placed_stage(where, rank_count, rank, chunk)] = rank;
  return pipeline_like(a, &(pipeline){a, rank_count, rank_count * chunks, micro_batches, stage_rank, NULL});
}

pipeline *pipeline_of_plan(arena *a, const ps_plan *plan) {
  int *stage_rank = arena_ints(a, (size_t)plan->stage_count, -1);
  pipeline *p = pipeline_like(
      a, &(pipeline){a, plan->rank_count, plan->stage_count, plan->layout.micro_batches, stage_rank, NULL});
  for (int r = 0; r < plan->rank_count; r++) {
    p->jobs[r] = plan->ranks[r].jobs;
    for (int i = 0; i < p->jobs[r].count; i++) p->stage_rank[p->jobs[r].items[i].stage] = r;
  }
  return p;
}

void add_job(pipeline *p, job_type type, int stage, int micro_batch) {
  job_list_add(p->arena, &p->jobs[p->stage_rank[stage]], (job){type, stage, micro_batch, 0});
}

void add_opt_jobs(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++) {
    const job_list *jobs = &p->jobs[p->stage_rank[stage]];
    if (jobs->items[jobs->count - 1].type != JOB_OPT) add_job(p, JOB_OPT, stage, 0);
  }
}

stage_costs *unit_costs(arena *a, int stage_count) {
  stage_costs *costs = arena_alloc(a, (size_t)stage_count, sizeof *costs);
  for (int stage = 0; stage < stage_count; stage++)
    costs[stage] = (stage_costs){.forward = 1,
                                 .backward_b = 1,
                                 .backward_w = 1,
                                 .forward_memory = 2,
                                 .backward_b_memory = -1,
                                 .backward_w_memory = -1};
  return costs;
}

double job_time(const stage_costs *costs, job j) {
  const stage_costs *c = &costs[j.stage];
  switch (j.type) {
    case JOB_FORWARD: return c->forward;
    case JOB_BACKWARD: return c->backward_b + c->backward_w;
    case JOB_BACKWARD_B: return c->backward_b;
    case JOB_BACKWARD_W: return c->backward_w;
    default: return 0;
  }
}

double *unknown_pass_times(arena *a, const pipeline *p) {
  double *times = arena_alloc(a, pass_count(p), sizeof *times);
  for (size_t i = 0; i < pass_count(p); i++) times[i] = INFINITY;
  return times;
}

/* A gradient that the previous stage waits for goes first, since the two share the wire. */
static bool precedes_reduction(job_type type) {
  return type == JOB_BACKWARD || type == JOB_BACKWARD_W || type == JOB_SEND_BACKWARD;
}

void add_reduce_grad_jobs(pipeline *p) {
  int *last = arena_ints(p->arena, (size_t)p->stage_count, -1);
  for (int r = 0; r < p->rank_count; r++) {
    job_list before = p->jobs[r];
    p->jobs[r] = (job_list){0};
    for (int i = 0; i < before.count; i++)
      if (precedes_reduction(before.items[i].type)) last[before.items[i].stage] = i;
    for (int i = 0; i < before.count; i++) {
      job_list_add(p->arena, &p->jobs[r], before.items[i]);
      if (last[before.items[i].stage] == i) add_job(p, JOB_REDUCE_GRAD, before.items[i].stage, 0);
    }
  }
}
