#include "passes/mesh/replicas.h"

#include "ir/build.h"

/* The first axis longer than 1, whose parts are each one stretch of the buffer. */
static int row_axis(const type *t) {
  int axis = 0;
  while (axis + 1 < t->rank && t->dims[axis] == 1) axis++;
  return axis;
}

grid_line replicas_of(const op *declared, const ps_layout *layout) {
  if (declared_spread(declared, AXIS_DP) >= 0) return (grid_line){AXIS_DP, 1};
  return layout_line(layout, declared_spread(declared, AXIS_EP) >= 0 ? AXIS_EDP : AXIS_DP);
}

bool updates_in_parts(const module *m, int parameter, const ps_layout *layout) {
  const op *declared = value_op(m, parameter);
  const type *t = value_type(m, parameter);
  int replicas = replicas_of(declared, layout).ranks;
  return layout->shard_optimizer && replicas > 1 && t->rank && t->dims[row_axis(t)] % replicas == 0 &&
         !declared_is_padded(declared, t, layout->tp);
}

type own_rows_type(const module *m, int parameter, const ps_layout *layout, int *axis) {
  type rows = *value_type(m, parameter);
  *axis = row_axis(&rows);
  rows.dims[*axis] /= replicas_of(value_op(m, parameter), layout).ranks;
  return rows;
}

void sum_over_replicas(module *m, const op *like, int accumulator, int parameter, const ps_layout *layout) {
  /* An expert has met the tokens of the replicas that it is divided among. */
  grid_line line = replicas_of(value_op(m, accumulator), layout);
  if (line.ranks == 1) return;
  op header = op_across(m->store, OP_SUM_REPLICAS, like, line);
  if (parameter != NO_VALUE && updates_in_parts(m, parameter, layout))
    op_set_attr(m->store, &header, attr_bool("scatter", true));
  build_value(m, header, VALUES(accumulator), NULL, NULL);
}
