/* Chooses a plan's cuts, placement, job order and recomputation together. */
#ifndef PASSES_PLANNER_PLANNER_H
#define PASSES_PLANNER_PLANNER_H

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

/* Verified, in a new arena below `parent`. The plan borrows from the program's store. */
ps_plan *plan_program(arena *parent, const module *program, const module *undivided, const ps_layout *layout);

/* Its cuts are NULL where none meet the terms. */
choice choose_stages(const planner *p, const pipeline *placed, const stage_terms *terms);
/* The search that orders a choice's jobs for `auto`. */
search_request request_order(const planner *p, const choice *c, double memory_limit, double effort);
/* A plan with the choice's job lists, and no programs yet. */
ps_plan *schedule_choice(const planner *p, const choice *c);
/* Its verified plan. */
ps_plan *compile_choice(const planner *p, const choice *c);

/* The fastest choice that it finds whose plan keeps within layout.memory_limit. Where there is none it fails,
 * naming the least limit that would do. */
choice choose_within_limit(planner *p);

#endif
