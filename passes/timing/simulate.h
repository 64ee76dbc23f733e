/* When each job of a plan runs, and the memory that each rank holds meanwhile.
 *
 * A rank computes one job at a time, in the order of its list and as early as it can. A transfer is pure
 * delay, and opt takes no time. Tensor-parallel collectives are on the compute stream, so they are part of a
 * job's time. Gradient sums have a stream of their own. */
#ifndef PASSES_TIMING_SIMULATE_H
#define PASSES_TIMING_SIMULATE_H

#include "passes/timing/pipeline.h"

/* Both jobs of a message have the times of its transfer; one with no other rank to talk to takes no time. */
typedef struct timed_job {
  double start, end;
  double memory, memory_after; /* what the rank holds while the job runs, and once it has ended */
  int sequence; /* rises along each rank's list, and from each compute job to those that need its result */
} timed_job;

typedef struct rank_timeline {
  timed_job *jobs; /* one for each job in the rank's list */
  int finished;    /* how many of them could run */
  double first_start, last_end, busy, peak_memory;
  double reduced; /* when its last reduce_grad ends */
} rank_timeline;

typedef struct timeline {
  rank_timeline *ranks;
  prediction predicted; /* bubble_rate is the share of the span in which the average rank is idle */
  int fullest_rank;     /* the one with the highest peak_memory */
  bool finishes;        /* false where ranks wait for each other for ever; only `finished` then has meaning */
} timeline;

typedef struct time_span {
  double start, end;
} time_span;

/* When a stage's sums over the replicas run: beside its last job, and after the rank's earlier sums. */
time_span time_gradient_sums(time_span last_job, double stream_free, double cost);

/* `costs` has one entry per stage. The lists may hold message jobs or not. */
timeline *simulate(arena *a, const pipeline *p, const stage_costs *costs);
/* Its ranks are in the order of plan->ranks. Nothing waits for a rank that the plan does not hold. */
timeline *simulate_plan(arena *a, const ps_plan *plan, const stage_costs *costs);

/* The makespan where each rank has one stream for all its messages. They go in the order of its list, each
 * once both ranks have come to it, and hold both streams for the transfer's time. It is 0 where that never
 * ends. */
double simulate_one_stream(arena *a, const pipeline *p, const stage_costs *costs);

static inline double timeline_peak_memory(const timeline *t) { return t->ranks[t->fullest_rank].peak_memory; }

#endif
