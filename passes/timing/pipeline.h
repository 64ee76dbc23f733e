/* What schedules work on: stages placed on ranks, what their jobs cost, and a job list for each rank. */
#ifndef PASSES_TIMING_PIPELINE_H
#define PASSES_TIMING_PIPELINE_H

#include <math.h>

#include "ir/plan/plan.h"

typedef enum placement {
  PLACEMENT_LOOPED, /* every chunk runs up the ranks */
  PLACEMENT_V,      /* even chunks run up the ranks, and odd ones down */
} placement;

typedef struct pipeline {
  arena *arena;
  int rank_count, stage_count, micro_batches;
  int *stage_rank;
  job_list *jobs; /* one list a rank */
} pipeline;

/* Fills a pipeline's empty lists with compute jobs. */
typedef void job_lister(pipeline *p);

/* With empty lists. */
pipeline *pipeline_new(arena *a, int rank_count, int chunks, int micro_batches, placement where);
/* The same stages on the same ranks, with empty lists. */
pipeline *pipeline_like(arena *a, const pipeline *model);
/* A view of a plan's lists. Ranks are counted by their place in plan->ranks; a stage on none has rank -1. */
pipeline *pipeline_of_plan(arena *a, const ps_plan *plan);

static inline int min_int(int a, int b) { return a < b ? a : b; }

int placed_stage(placement where, int rank_count, int rank, int chunk);
/* Appends to the list of the stage's rank. */
void add_job(pipeline *p, job_type type, int stage, int micro_batch);
/* Gives each stage a reduce_grad job, as soon as its last weight gradient is done. */
void add_reduce_grad_jobs(pipeline *p);
/* Ends each list with its opt. */
void add_opt_jobs(pipeline *p);

/* Each time is 1 and transfer 0; forward takes 2 of memory, and each half of backward gives 1 back. */
stage_costs *unit_costs(arena *a, int stage_count);
/* 0 for a message job and for opt. */
double job_time(const stage_costs *costs, job j);

/* The most that counts as within a limit, of which 0 means none. Sums of fractions may round upwards. */
static inline double memory_allowed(double limit) { return limit > 0 ? limit * (1 + 1e-13) : INFINITY; }

static inline bool job_computes(job_type type) { return !job_is_message(type) && type < JOB_REDUCE_GRAD; }
static inline bool job_passes_gradient(job_type type) {
  return type == JOB_BACKWARD || type == JOB_BACKWARD_B;
}
static inline bool job_moves_forward(job_type type) { return type <= JOB_SEND_FORWARD; }

/* A cut has the number of the stage before it. */
static inline int message_cut(job j) {
  return j.type == JOB_SEND_FORWARD || j.type == JOB_RECV_BACKWARD ? j.stage : j.stage - 1;
}
/* Whether a message between the stage and the next one goes from one rank to another. */
static inline bool cut_is_remote(const pipeline *p, int stage) {
  return stage >= 0 && stage + 1 < p->stage_count && p->stage_rank[stage] != p->stage_rank[stage + 1] &&
         p->stage_rank[stage] >= 0 && p->stage_rank[stage + 1] >= 0;
}

/* Numbers a stage's forward and backward for each micro-batch, and so the messages that they make. */
static inline int pass_index(const pipeline *p, bool forward, int stage, int micro_batch) {
  return (stage * p->micro_batches + micro_batch) * 2 + !forward;
}
static inline size_t pass_count(const pipeline *p) { return (size_t)p->stage_count * p->micro_batches * 2; }
/* INFINITY for each pass_index. */
double *unknown_pass_times(arena *a, const pipeline *p);

#endif
