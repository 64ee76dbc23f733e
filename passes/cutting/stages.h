/* The stage of each op of a whole, differentiated program. */
#ifndef PASSES_CUTTING_STAGES_H
#define PASSES_CUTTING_STAGES_H

#include "ir/module.h"
#include "ir/plan/plan.h"
#include "ir/plan/stage_costs.h"

/* The forward pass is cut by its marks, or else by estimated cost. A backward op goes where the forward
 * values that it uses are, and an optimizer's op where its first argument is. What is stored goes with its
 * first user. An op that is made at its use has NO_STAGE. */
int *find_graph_stages(arena *a, const module *m, const role *roles, int stage_count,
                       const ps_layout *layout);

/* For one micro-batch: a backward pass takes twice the forward one, and half of that can wait. */
stage_costs *estimate_graph_costs(arena *a, const module *m, const role *roles, const int *stages,
                                  int stage_count, const ps_layout *layout);

#endif
