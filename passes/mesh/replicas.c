#include "passes/mesh/replicas.h"

#include "ir/build.h"

/* The first axis longer than 1, whose parts are each one stretch of the buffer. */
static int row_axis(const type *t) {
  int axis = 0;
  while (axis + 1 < t->rank && t->dims[axis] == 1) axis++;
  return axis;
}

bool updates_in_parts(const module *m, int parameter, const ps_layout *layout) {
  const op *declared = value_op(m, parameter);
  const type *t = value_type(m, parameter);
  return layout->shard_optimizer && layout->dp > 1 && t->rank && t->dims[row_axis(t)] % layout->dp == 0 &&
         declared_spread(declared, AXIS_DP) < 0 && !declared_is_padded(declared, t, layout->tp);
}

type own_rows_type(const module *m, int parameter, const ps_layout *layout, int *axis) {
  type rows = *value_type(m, parameter);
  *axis = row_axis(&rows);
  rows.dims[*axis] /= layout->dp;
  return rows;
}

void sum_over_replicas(module *m, const op *like, int accumulator, int parameter, const ps_layout *layout) {
  /* An expert has met every replica's tokens already. */
  if (layout->dp == 1 || declared_spread(value_op(m, accumulator), AXIS_DP) >= 0) return;
  op header = op_across(m->store, OP_SUM_REPLICAS, like, layout_line(layout, AXIS_DP));
  if (parameter != NO_VALUE && updates_in_parts(m, parameter, layout))
    op_set_attr(m->store, &header, attr_bool("scatter", true));
  build_value(m, header, VALUES(accumulator), NULL, NULL);
}
