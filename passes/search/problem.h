/* The search's view of a pipeline.
 *
 * With S stages a micro-batch has 3S steps: a chain of S forwards and S backward_b, then the S backward_w, of
 * which each hangs on its backward_b. Micro-batches are alike, so each step takes them in rising order. */
#ifndef PASSES_SEARCH_PROBLEM_H
#define PASSES_SEARCH_PROBLEM_H

#include "passes/search/search.h"

typedef struct step {
  job_type type;
  int stage, rank;
  int after;           /* the step whose result it needs, or -1 */
  bool receives;       /* whether that one is on another rank */
  double time, delay;  /* the delay is that of its input */
  double takes, frees; /* memory, at its start and at its end */
  double earliest;     /* its start when nothing else is in the way */
} step;

typedef struct search_problem {
  const search_request *request;
  int rank_count, stage_count, chunks, micro_batches;
  step *steps;
  int step_count, job_count, jobs_per_rank;
  int *rank_stages; /* [rank * chunks + chunk] */
  double *room;     /* per rank: the limit, less fixed memory */
  /* Per rank: what the objective adds to its last end. Every order starts a rank at the same moment, so the
   * span is a makespan in which each rank is credited with that moment. */
  double *credit;
  double mean_time; /* of the busiest rank's jobs */
  double period;    /* the busiest rank's time for one micro-batch */
} search_problem;

typedef struct search_job {
  int step, micro_batch;
} search_job;

/* Rank r's list starts at jobs[r * jobs_per_rank]. */
typedef struct search_order {
  search_job *jobs;
  double time;
} search_order;

search_problem *search_problem_new(arena *a, const search_request *request);
search_order search_order_new(arena *a, const search_problem *problem);
void search_order_copy(const search_problem *problem, search_order *to, const search_order *from);
/* Splits each whole backward. The lists must take micro-batches in rising order; `time` is left as it is. */
void search_order_read(const search_problem *problem, search_order *to, const pipeline *from);
pipeline *search_order_lists(arena *a, const search_problem *problem, const search_order *order);

static inline int backward_step(const search_problem *p, int stage) { return 2 * p->stage_count - 1 - stage; }
static inline int weight_step(const search_problem *p, int stage) { return 2 * p->stage_count + stage; }
/* From the start of one step of the chain to the end of a later one, when nothing else is in the way. */
static inline double chain_time(const search_problem *p, int first, int last) {
  return p->steps[last].earliest + p->steps[last].time - p->steps[first].earliest;
}
/* Unlike fmax, one instruction. */
static inline double later(double a, double b) { return a > b ? a : b; }

static inline uint32_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(*state >> 32);
}

double search_lower_bound(const search_problem *problem);

/* Times by the objective, for an order that is being listed. */
typedef struct aim {
  double target;  /* a rank chooses to idle only while it could still meet this, or another is later yet */
  double margin;  /* by which it may choose to miss the target */
  double useless; /* the listing is given up, with a time of INFINITY, once it cannot meet this */
} aim;

typedef struct greedy_rule {
  aim aim;
  double depth; /* scales how many micro-batches a stage may run ahead; 1 just keeps the pipeline full */
  bool forward_first;
  bool in_turn; /* whether a stage strictly alternates forwards and backwards once it has begun both */
  bool patient; /* whether a rank waits rather than start a backward_w, also before its last forward */
} greedy_rule;

/* Each rank takes the most urgent job that is ready and fits. Returns how many it listed. */
int list_greedily(arena *a, const search_problem *problem, greedy_rule rule, search_order *order);

/* Keeps the order of the forwards and backward_b of `from`, and places the backward_w afresh: as late as
 * memory allows, but for those that fill a gap of at least `least_gap` times their length. */
void refill_weights(arena *a, const search_problem *problem, const search_order *from, aim aim,
                    double least_gap, search_order *to);

/* Closes gaps in an order, and sets its time: never longer than before, or INFINITY where it does not fit. */
void justify(arena *a, const search_problem *problem, search_order *order);

/* Replaces `best` where repeating a building block beats it. It stops at `enough`, or when it has timed about
 * `work` jobs. It needs two ranks or more, and a period above 0. */
void search_blocks(arena *a, const search_problem *problem, double work, double enough, search_order *best);

/* `heat` and `softness` are those of the first sweep, as shares of an average job's time. */
typedef struct annealing {
  double heat;     /* what a change may lose */
  double softness; /* how near to the longest a path must be to count */
  int sweeps;
  uint64_t seed;
} annealing;

/* Changes `order`, as a rule for the better, and sets its time. It stops on reaching `goal`. */
void anneal(arena *a, const search_problem *problem, annealing how, double goal, search_order *order);

#endif
