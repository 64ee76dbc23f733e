/* The `auto` schedule: a search for the fastest order of compute jobs that fits in memory.
 * It is bounded by counted work, so the same request always gets the same answer. */
#ifndef PASSES_SEARCH_SEARCH_H
#define PASSES_SEARCH_SEARCH_H

#include "passes/timing/pipeline.h"

typedef enum objective { OBJECTIVE_MAKESPAN, OBJECTIVE_SPAN } objective;

typedef struct search_request {
  const pipeline *placed; /* from pipeline_new; its lists are not read */
  const stage_costs *costs;
  double memory_limit; /* per rank, fixed memory included; 0 for none */
  objective objective;
  double effort; /* 1 is a whole search, of about a second; 0 tries only the known and the greedy orders */
  job_lister *const *known_orders; /* that suit the placement, up to a NULL; or NULL */
  double
      enough; /* a time at which to stop, and which is not worth trying for if the bound is above it; or 0 */
} search_request;

typedef struct search_result {
  pipeline *order;     /* compute jobs only; NULL where nothing fits */
  double time;         /* by the objective; INFINITY where nothing fits */
  double lower_bound;  /* no order of this placement that fits takes less */
  double memory;       /* the order's peak on its fullest rank */
  double least_memory; /* the lowest limit that any order fits */
  int fullest_rank;    /* the rank that needs it */
} search_result;

/* Never slower than a known order that fits. */
search_result search_schedule(arena *a, const search_request *request);

/* The same, for a named schedule that is itself found by searching. With `start`, an earlier
 * result that fits, it changes only that order, and only as far as it gains by it. */
search_result search_from(arena *a, const search_request *request, const pipeline *start);

/* The best result of several requests, whose index goes to `chosen`; its lower bound holds for them all.
 * Where nothing fits, the one that needs least memory. Only the most promising request gets its whole effort.
 */
search_result search_placements(arena *a, const search_request *requests, int count, int *chosen);

#endif
