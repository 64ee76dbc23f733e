/* Adds the message jobs to lists of compute jobs. */
#ifndef PASSES_ORDER_ORDER_MESSAGES_H
#define PASSES_ORDER_ORDER_MESSAGES_H

#include "passes/timing/pipeline.h"

/* Every rank's list is its part of one global order of jobs and messages, so the result cannot hang even
 * where a send blocks and messages match by order alone. The compute jobs must be able to finish. */
pipeline *order_messages(arena *a, const pipeline *computing, const stage_costs *costs);

#endif
