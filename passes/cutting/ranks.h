/* From a whole, differentiated program to one for each rank, in the same dialect. */
#ifndef PASSES_CUTTING_RANKS_H
#define PASSES_CUTTING_RANKS_H

#include "ir/plan/plan.h"

/* For the plan's stages and ranks. Each op of the results has its role and stage, and its origin in `m` or
 * NO_OP. */
module **cut_graph(arena *store, const module *m, const role *roles, const int *stages, const ps_plan *plan);

#endif
