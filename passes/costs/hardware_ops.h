/* A program's ops on known hardware. */
#ifndef PASSES_COSTS_HARDWARE_OPS_H
#define PASSES_COSTS_HARDWARE_OPS_H

#include "passes/costs/estimate.h"

/* Which of the hardware's rates sets an op's time. */
typedef enum op_pace { PACE_PRODUCT, PACE_ATTENTION, PACE_MEMORY, PACE_COUNT } op_pace;
op_pace pace_of(const module *m, const op *o);

/* As estimate_ops. */
op_costs *time_ops(arena *a, const module *forward_program, const hardware *h);

#endif
