/* What each op of a forward program adds to the stage that holds it. */
#ifndef PASSES_COSTS_OP_LOADS_H
#define PASSES_COSTS_OP_LOADS_H

#include "passes/costs/mesh_costs.h"

typedef struct op_memory {
  double fixed; /* parameters, accumulators and optimizer state */
  double saved; /* per micro-batch, from forward to backward */
  double held;  /* per micro-batch, from backward_b to backward_w */
} op_memory;

/* A parameter's costs count on the first op that uses it. */
typedef struct op_loads {
  const module *m;
  op_costs *times;
  op_memory *memory; /* in bytes; NULL until add_memory_loads */
  double *crossing;  /* [i]: the bytes that a cut before op i sends forward; one more entry than ops */
  link_costs link;
  const hardware *hardware; /* or NULL */
} op_loads;

/* From the profile in layout->costs, or else from shapes and layout->hardware. `from` is NULL where `m` is
 * the source itself. */
op_loads find_loads(arena *a, const module *m, const program_origin *from, const ps_layout *layout);
/* The same on `h`, which may be NULL, whatever the layout names. */
op_loads find_loads_on(arena *a, const module *m, const program_origin *from, const ps_layout *layout,
                       const hardware *h);
/* This differentiates the program, to see what the backward pass keeps. */
void add_memory_loads(arena *a, op_loads *loads, const ps_layout *layout);

/* The time of the message that a cut before op i makes. */
double cut_time(const op_loads *loads, int i);

/* Stage s holds ops cuts[s] up to cuts[s + 1]. `recompute` has an entry per stage. */
stage_costs *sum_stage_costs(arena *a, const op_loads *loads, const int *cuts, const bool *recompute,
                             int stage_count);

#endif
