#include "runtime/rank_view.h"

int rank_view_count(const ps_plan *plan) { return plan->rank_count; }

rank_view rank_view_of(const ps_plan *plan, int rank) {
  return (rank_view){.plan = plan, .rank = rank, .position = &plan->ranks[rank], .replica_count = 1};
}

tensor_slice rank_view_slice(const rank_view *view, const module *m, const op *declared) {
  (void)view;
  const type *whole = result_type(m, declared, 0);
  return (tensor_slice){*whole, box_whole(whole)};
}

int rank_view_axes(const ps_plan *plan, int sizes[MAX_VIEW_AXES]) {
  sizes[0] = plan->rank_count;
  return 1;
}
