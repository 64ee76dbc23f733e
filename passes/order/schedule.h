/* From a layout to job lists. */
#ifndef PASSES_ORDER_SCHEDULE_H
#define PASSES_ORDER_SCHEDULE_H

#include "passes/search/search.h"

/* What layout.objective names. */
objective layout_objective(arena *a, const ps_layout *layout);
bool layout_is_auto(const ps_layout *layout);
/* layout_read, but a CSV file gives the ranks and micro-batches that the caller left at 0. */
ps_layout layout_read_with_file(arena *a, const ps_layout *given);

/* How many stages the layout's schedule has. Fails for an unknown schedule, or one that the layout does not
 * suit. */
int schedule_stage_count(arena *a, const ps_layout *layout);
/* The same stages on their ranks, with no jobs yet. For `auto`, whose search settles the placement, it is
 * the looped one. */
pipeline *schedule_placement(arena *a, const ps_layout *layout);

/* Gives a new plan its stages, their ranks, each rank's whole job list (message jobs and opt included) and
 * its prediction, and spells layout.schedule and layout.chunks out. `costs` has one entry per stage, or is
 * NULL for unit costs. The order of the messages is safe whichever of them the programs turn out to hold. A
 * plan of kind PLAN_OF_RANKS gets the lists of schedule_as_paddle, for all ranks.
 * Only `auto` heeds layout.memory_limit, against the costs' memory. */
void schedule_plan(ps_plan *plan, const stage_costs *costs);
/* The same with a memory limit in the costs' own unit, or 0. */
void schedule_plan_within(ps_plan *plan, const stage_costs *costs, double memory_limit);
/* The last part of that, for a caller that ran the search itself. It notes how near the result is to its
 * bound. */
void schedule_plan_found(ps_plan *plan, const search_result *found, const stage_costs *costs);

/* Every rank's list with Paddle's own job types and order, opt included. Only 1f1b and vpp have recv_forward
 * and send_backward jobs there, and vpp not where `split_backward` counts: with as many micro-batches as
 * ranks. Chunk c holds stages c * pp to c * pp + pp - 1. Fails for a schedule that Paddle lacks, and warns
 * where Paddle's own lists could never finish. */
pipeline *schedule_as_paddle(arena *a, const ps_layout *layout, bool split_backward);

/* Paddle's name for the job's type, such as "backward_b1" or "optimizer". */
const char *paddle_job_type(arena *a, const ps_layout *layout, job j);

#endif
