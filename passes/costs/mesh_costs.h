/* What a mesh adds to the cost model. */
#ifndef PASSES_COSTS_MESH_COSTS_H
#define PASSES_COSTS_MESH_COSTS_H

#include "passes/costs/estimate.h"

/* What a program was made from. */
typedef struct program_origin {
  const module *source;
  const module *undivided; /* as one process would run it; needed only with a profile */
} program_origin;

/* Reads a profile of the source, and corrects the estimate for each op of `m` by the factor by which that for
 * its origin was out. */
void apply_source_profile(arena *scratch, const module *m, op_costs *times, link_costs *link,
                          const program_origin *from, const char *path);
/* Times each `redistribute` as its collectives, and with replicas, each trained parameter's reduction.
 * Where `h` is NULL, they go round a ring of links like `link`. */
void add_collective_times(const module *m, op_costs *times, const hardware *h, link_costs link,
                          const ps_layout *layout);

#endif
