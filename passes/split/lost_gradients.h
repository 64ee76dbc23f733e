/* Splitting one rank's program accumulates no gradients, as Paddle's passes do not. */
#ifndef PASSES_SPLIT_LOST_GRADIENTS_H
#define PASSES_SPLIT_LOST_GRADIENTS_H

#include "ir/plan/plan.h"

/* Where there are several micro-batches and opt takes a gradient that only one of them made, says so; else
 * returns NULL. */
const char *find_lost_gradients(arena *a, const ps_plan *plan, const rank_plan *rank);

#endif
