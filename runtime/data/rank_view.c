#include "runtime/data/rank_view.h"

#include "ir/mesh_ops.h"

int rank_view_count(const ps_plan *plan) { return plan->rank_count * layout_grid_size(&plan->layout); }

rank_view rank_view_of(const ps_plan *plan, int rank) {
  const ps_layout *layout = &plan->layout;
  return (rank_view){.plan = plan,
                     .rank = rank,
                     .position = &plan->ranks[rank / layout_grid_size(layout)],
                     .replica = rank / layout->tp % layout->dp,
                     .replica_count = layout->dp};
}

static void narrow(box *part, int axis, int ranks, int place) {
  if (axis >= 0) narrow_to_shard(&part->offset[axis], &part->shape[axis], ranks, place);
}

tensor_slice rank_view_slice(const rank_view *view, const module *m, const op *declared) {
  const ps_layout *layout = &view->plan->layout;
  type whole = declared_whole(declared, result_type(m, declared, 0));
  box part = box_whole(&whole);
  narrow(&part, declared_spread(declared, AXIS_TP), layout->tp, view->rank % layout->tp);
  narrow(&part, declared_spread(declared, AXIS_DP), layout->dp, view->replica);
  return (tensor_slice){whole, part};
}

int rank_view_axes(const ps_plan *plan, int sizes[MAX_VIEW_AXES]) {
  int count = 0;
  sizes[count++] = plan->rank_count;
  for (grid_axis axis = 0; axis < GRID_AXES; axis++)
    if (layout_line(&plan->layout, axis).ranks > 1) sizes[count++] = layout_line(&plan->layout, axis).ranks;
  return count;
}
