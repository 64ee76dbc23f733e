/* Costs from shapes alone, in microseconds on a nominal processor. */
#ifndef PASSES_ESTIMATE_H
#define PASSES_ESTIMATE_H

#include "passes/schedule.h"

/* One micro-batch of a forward op, with the gradient work that it gives rise to. */
typedef struct op_costs {
  double forward, backward_b, backward_w;
} op_costs;

op_costs *estimate_ops(arena *a, const module *forward_program);

/* The sums over each stage of a partitioned forward program. */
stage_costs *estimate_stages(arena *a, const module *forward_program, int stage_count);

#endif
