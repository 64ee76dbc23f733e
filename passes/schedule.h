/* From a layout to job lists. */
#ifndef PASSES_SCHEDULE_H
#define PASSES_SCHEDULE_H

#include "ir/plan.h"

/* One micro-batch on one stage, in any one unit of time and any one of memory. */
typedef struct stage_costs {
  double forward, backward_b, backward_w;
  double transfer; /* the delay of a message between this stage and the next, if that is on another rank */
  double forward_memory;                       /* taken when forward starts */
  double backward_b_memory, backward_w_memory; /* added when each ends, so negative */
} stage_costs;

/* How many stages the layout's schedule has. Fails for an unknown schedule, or one that the layout does not
 * suit. */
int schedule_stage_count(arena *a, const ps_layout *layout);

/* Gives a new plan its stages, their ranks, each rank's whole job list (message jobs and opt included) and
 * its prediction, and spells layout.schedule and layout.chunks out. `costs` has one entry per stage. The
 * order of the messages is safe whichever of them the programs turn out to hold. */
void schedule_plan(ps_plan *plan, const stage_costs *costs);

#endif
