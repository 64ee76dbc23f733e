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
  static const grid_axis order[GRID_AXES] = {AXIS_TP, AXIS_DP, AXIS_EP, AXIS_EDP};
  for (const grid_axis *axis = order; axis < order + GRID_AXES; axis++)
    narrow(&part, declared_spread(declared, *axis), layout_line(layout, *axis).ranks,
           grid_place(layout, *axis, view->rank));
  return (tensor_slice){whole, part};
}

int rank_view_axes(const ps_plan *plan, int sizes[MAX_VIEW_AXES]) {
  int count = 0;
  sizes[count++] = plan->rank_count;
  for (grid_axis axis = AXIS_DP; axis <= AXIS_TP; axis++)
    if (layout_line(&plan->layout, axis).ranks > 1) sizes[count++] = layout_line(&plan->layout, axis).ranks;
  return count;
}
