/* Chooses a plan's cuts, placement, job order and recomputation together. */
#ifndef PASSES_PLANNER_PLANNER_H
#define PASSES_PLANNER_PLANNER_H

#include "ir/plan/plan.h"
#include "passes/costs/mesh_costs.h"

/* Verified, in a new arena below `parent`. The plan borrows from the program's store. */
ps_plan *plan_program(arena *parent, const module *program, const program_origin *from,
                      const ps_layout *layout);

#endif
