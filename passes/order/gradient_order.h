#ifndef PASSES_ORDER_GRADIENT_ORDER_H
#define PASSES_ORDER_GRADIENT_ORDER_H

#include "ir/plan/plan.h"

/* Paddle's zero-bubble lists run a whole backward while earlier weight gradients are still put off, which
 * changes the order of their sum. In the result each place that computed one computes the stage's oldest
 * instead. */
job_list with_gradients_in_order(arena *a, job_list jobs, int stage_count);

#endif
