#include "ir/mesh_ops.h"

static const char *const axis_keys[GRID_AXES] = {"dp_axis", "tp_axis", "ep_axis", "edp_axis"};
static const char *const axis_names[GRID_AXES] = {"dp", "tp", "ep", "edp"};
static const char *const spread_names[] = {"whole", "partial", "fanned"};

const char *grid_axis_name(grid_axis axis) { return axis_names[axis]; }

grid_line layout_line(const ps_layout *layout, grid_axis axis) {
  if (axis == AXIS_DP || axis == AXIS_TP) return (grid_line){axis, axis == AXIS_DP ? layout->dp : layout->tp};
  if (!layout_divides_dp(layout)) return (grid_line){axis, 1};
  return (grid_line){axis, axis == AXIS_EP ? layout->ep : layout->dp / layout->ep};
}

int grid_stride(const ps_layout *layout, grid_axis axis) {
  if (axis == AXIS_TP) return 1;
  return layout->tp * (axis == AXIS_EDP ? layout_line(layout, AXIS_EP).ranks : 1);
}

int grid_place(const ps_layout *layout, grid_axis axis, int process) {
  return process / grid_stride(layout, axis) % layout_line(layout, axis).ranks;
}

void narrow_to_shard(int64_t *start, int64_t *length, int ranks, int place) {
  int64_t most = shard_ceiling(*length, ranks), before = place * most < *length ? place * most : *length;
  *start += before;
  *length = *length - before < most ? *length - before : most;
}

op op_across(arena *store, op_kind kind, const op *like, grid_line line) {
  op header = op_like(kind, like);
  attr attrs[] = {attr_string("over", grid_axis_name(line.axis)), attr_int("ranks", line.ranks)};
  header.attrs = arena_copy(store, attrs, 2, sizeof *attrs);
  header.attr_count = 2;
  return header;
}

grid_line op_line(const op *o) {
  grid_axis axis = AXIS_DP;
  while (axis < AXIS_EDP && !op_string_is(o, "over", axis_names[axis])) axis++;
  return (grid_line){axis, (int)op_int(o, "ranks")};
}

bool op_is_collective(const op *o) { return o->kind >= OP_ALL_REDUCE && o->kind <= OP_SUM_REPLICAS; }

static attr spread_attr(const char *key, const char *axis_key, int spread) {
  return spread >= 0 ? attr_int(axis_key, spread) : attr_string(key, spread_names[SPREAD_WHOLE - spread]);
}

op op_redistribute(arena *store, const op *like, grid_line line, int from, int to) {
  op header = op_across(store, OP_REDISTRIBUTE, like, line);
  op_set_attr(store, &header, spread_attr("from", "from_axis", from));
  op_set_attr(store, &header, spread_attr("to", "to_axis", to));
  return header;
}

static int read_spread(const op *o, const char *key, const char *axis_key) {
  if (op_attr(o, axis_key)) return (int)op_int(o, axis_key);
  return op_string_is(o, key, "partial")  ? SPREAD_PARTIAL
         : op_string_is(o, key, "fanned") ? SPREAD_FANNED
                                          : SPREAD_WHOLE;
}

int redistributed_from(const op *o) { return read_spread(o, "from", "from_axis"); }
int redistributed_to(const op *o) { return read_spread(o, "to", "to_axis"); }

int declared_spread(const op *declared, grid_axis axis) {
  const attr *given = op_attr(declared, axis_keys[axis]);
  return given ? (int)given->integer : SPREAD_WHOLE;
}

type declared_whole(const op *declared, const type *local) {
  type whole = *local;
  const attr *dims = op_attr(declared, "whole");
  for (int i = 0; dims && i < whole.rank; i++) whole.dims[i] = dims->items[i].integer;
  return whole;
}

bool declared_is_padded(const op *declared, const type *local, int tp) {
  int axis = declared_spread(declared, AXIS_TP);
  return axis >= 0 && declared_whole(declared, local).dims[axis] % tp != 0;
}

void declare_spread(arena *store, op *declared, const type *local, grid_axis axis, int spread) {
  if (!op_attr(declared, "whole"))
    op_set_attr(store, declared, attr_ints(store, "whole", local->dims, local->rank));
  op_set_attr(store, declared, attr_int(axis_keys[axis], spread));
}

void declare_like(arena *store, op *state, const op *parameter) {
  for (const attr_spec *spec = op_info_of(OP_STATE)->attrs; spec->key; spec++)
    if (op_attr(parameter, spec->key)) op_set_attr(store, state, *op_attr(parameter, spec->key));
}
