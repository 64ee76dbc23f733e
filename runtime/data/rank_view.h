/* Where each process of a run stands in its plan. Running, saving and checkpoints know nothing else of how
 * a plan is spread over processes. */
#ifndef RUNTIME_DATA_RANK_VIEW_H
#define RUNTIME_DATA_RANK_VIEW_H

#include "ir/plan/plan.h"
#include "runtime/tensors/box.h"

typedef struct rank_view {
  const ps_plan *plan;
  int rank;                   /* in the world */
  const rank_plan *position;  /* its jobs and sub-programs */
  int replica, replica_count; /* replica r takes the r-th run of each step's micro-batches */
} rank_view;

typedef struct tensor_slice {
  type whole;
  box part; /* what the rank's buffer holds, densely from its start; it may be empty */
} tensor_slice;

int rank_view_count(const ps_plan *plan);
rank_view rank_view_of(const ps_plan *plan, int rank);

/* Of the `param` or `state` op `declared` in the rank's sub-program `m`. Inputs and outputs are never sliced:
 * a rank that has one has all of it, for each of its replica's micro-batches. */
tensor_slice rank_view_slice(const rank_view *view, const module *m, const op *declared);

/* The world as a mesh: rank r has the row-major coordinates of r in these sizes. Returns the count of axes.
 */
enum { MAX_VIEW_AXES = 8 };
int rank_view_axes(const ps_plan *plan, int sizes[MAX_VIEW_AXES]);

#endif
