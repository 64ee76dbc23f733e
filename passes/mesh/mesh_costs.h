/* What a mesh adds to the cost model. Collectives are taken to go round a ring of links like a pipeline's. */
#ifndef PASSES_MESH_MESH_COSTS_H
#define PASSES_MESH_MESH_COSTS_H

#include "passes/planner/op_loads.h"

/* Reads a profile of the undivided program, and corrects the estimate for each op of the divided one by the
 * factor by which that for its origin was out. */
void apply_undivided_profile(arena *scratch, op_loads *loads, const module *undivided, const char *path);

/* Times each `redistribute` as its collectives, and with replicas, each trained parameter's reduction. */
void add_collective_times(op_loads *loads, const ps_layout *layout);

#endif
