/* One candidate of the planner, and the way from it to a plan. */
#ifndef PASSES_PLANNER_CHOICE_H
#define PASSES_PLANNER_CHOICE_H

#include "passes/order/schedule.h"
#include "passes/planner/partition.h"

typedef struct planner {
  arena *arena;
  const module *program; /* forward only, with its types promoted */
  ps_layout layout;
  op_loads loads;
  int marked_stages;
  const pipeline *placements[3]; /* those that the layout leaves open */
  int placement_count;
} planner;

/* All that must be settled before the passes can run. */
typedef struct choice {
  const char *schedule; /* under `auto`, a named one may be chosen */
  const pipeline *placed;
  const int *cuts;
  const bool *recompute; /* for each stage */
  stage_costs *costs;
  search_result found; /* for `auto` */
} choice;

/* Its cuts are NULL where none meet the terms. */
choice choose_stages(const planner *p, const pipeline *placed, const stage_terms *terms);
/* The search that orders a choice's jobs for `auto`. */
search_request request_order(const planner *p, const choice *c, double memory_limit, double effort);
/* A plan with the choice's job lists, and no programs yet. */
ps_plan *schedule_choice(const planner *p, const choice *c);
/* By the layout's objective. */
double predicted_time(const planner *p, const ps_plan *plan);
/* Its verified plan. */
ps_plan *compile_choice(const planner *p, const choice *c);

#endif
