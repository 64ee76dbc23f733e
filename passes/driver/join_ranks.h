/* Per-rank plans keep Paddle's order of messages, which counts on a stream for each ring, and may hold
 * Paddle's ops. This turns one into a plan that the interpreter can run. */
#ifndef PASSES_DRIVER_JOIN_RANKS_H
#define PASSES_DRIVER_JOIN_RANKS_H

#include "ir/plan/plan.h"

/* The result has our ops and the same order of computing, with its messages placed anew and proved in the
 * strict model. It lives below `parent`, and borrows from `plan`, which must have been verified. */
ps_plan *join_ranks(arena *parent, const ps_plan *plan, bool has_weights);

#endif
