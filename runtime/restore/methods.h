/* The ways to move a batch of read items, and the groups that they may use. */
#ifndef RUNTIME_RESTORE_METHODS_H
#define RUNTIME_RESTORE_METHODS_H

#include "ir/plan/plan.h"
#include "pipesplit/checkpoint.h"

/* One of ours, or of those in a's context. NULL names the default; an unknown name fails, listing the known.
 */
const ps_reshard_method *reshard_method_named(arena *a, const char *name);
/* It may allocate from `scratch`. */
void reshard_method_move(arena *scratch, const ps_reshard_method *method, ps_group *world,
                         const ps_reshard_batch *batch);

typedef struct rank_lists {
  ps_rank_list *items;
  int count;
} rank_lists;

/* The `given` groups, or without any the lines along each axis of the plan's mesh; then the world. */
rank_lists reshard_groups(arena *a, const ps_plan *plan, const ps_rank_list *given, size_t given_count);

#endif
