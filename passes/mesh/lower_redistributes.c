/* Turns each `redistribute` into the one collective that it needs, or none:
 *
 *   from \ to   whole        shard
 *   whole       nothing      own_part
 *   partial     all_reduce   reduce_scatter
 *   shard       all_gather   all_to_all
 *
 * Collectives move contiguous parts of equal size, so padding and transposes go round them where needed. */
#include "passes/mesh/lower_redistributes.h"

#include "ir/ops/sharding.h"

typedef struct lowering {
  module *out;
  const op *op;
  grid_line line;
  const char *name;
  int x; /* the latest step's result */
} lowering;

static void add_step(lowering *l, op header, const type *given) {
  const char *name = arena_format(l->out->store, "%s@%d", l->name, l->out->value_count);
  l->x = build_value(l->out, header, VALUES(l->x), name, given);
}

static void add_across(lowering *l, op_kind kind, const type *given) {
  add_step(l, op_across(l->out->store, kind, l->op, l->line), given);
}

static op plain_op(const lowering *l, op_kind kind, const attr *attrs, int count) {
  op header = op_like(kind, l->op);
  for (int i = 0; i < count; i++) op_set_attr(l->out->store, &header, attrs[i]);
  return header;
}

static void reshape_to(lowering *l, const type *t) {
  attr shape = attr_ints(l->out->store, "shape", t->dims, t->rank);
  add_step(l, plain_op(l, OP_RESHAPE, &shape, 1), NULL);
}

static void swap_outer_axes(lowering *l) {
  attr perm = attr_ints(l->out->store, "perm", (const int64_t[]){1, 0, 2}, 3);
  add_step(l, plain_op(l, OP_TRANSPOSE, &perm, 1), NULL);
}

/* Pads x along `axis` to a multiple of the ranks, and returns the type of one part. */
static type pad_to_parts(lowering *l, int axis) {
  const type *x = value_type(l->out, l->x);
  type part = local_type(x, axis, l->line.ranks), padded = part;
  padded.dims[axis] *= l->line.ranks;
  if (!type_equal(&padded, x))
    add_step(l, plain_op(l, OP_PAD, (attr[]){attr_int("axis", axis), attr_int("start", 0)}, 2), &padded);
  return part;
}

static void take_own_part(lowering *l, int axis) {
  type part = pad_to_parts(l, axis);
  op header = op_across(l->out->store, OP_OWN_PART, l->op, l->line);
  int64_t runs = type_extent(&part, 0, axis);
  if (runs > 1) op_set_attr(l->out->store, &header, attr_int("runs", runs));
  add_step(l, header, &part);
}

/* Makes each rank's part along `axis` one stretch, and returns its type. */
static type cut_into_parts(lowering *l, int axis) {
  type part = pad_to_parts(l, axis);
  int64_t runs = type_extent(&part, 0, axis);
  if (runs <= 1) return part;
  reshape_to(l, &(type){.rank = 3, .dims = {runs, l->line.ranks, type_extent(&part, axis, part.rank)}});
  swap_outer_axes(l);
  return part;
}

/* Adds a collective that brings one `part` from each rank, and lines those up along `axis`. */
static void join_parts(lowering *l, op_kind collective, const type *part, int axis, const type *result) {
  type joined = *part;
  joined.dims[axis] *= l->line.ranks;
  int64_t runs = type_extent(part, 0, axis);
  type stacked = {
      .dtype = part->dtype, .rank = 3, .dims = {l->line.ranks, runs, type_extent(part, axis, part->rank)}};
  add_across(l, collective, runs > 1 ? &stacked : &joined);
  if (runs > 1) {
    swap_outer_axes(l);
    reshape_to(l, &joined);
  }
  attr range[] = {attr_int("axis", axis), attr_int("start", 0), attr_int("end", result->dims[axis])};
  if (!type_equal(&joined, result)) add_step(l, plain_op(l, OP_SLICE, range, 3), NULL);
}

static void lower(lowering *l, int from, int to, const type *result) {
  if (to >= 0 && (from == SPREAD_WHOLE || from == SPREAD_FANNED)) {
    take_own_part(l, to);
    return;
  }
  type part = to >= 0 ? cut_into_parts(l, to) : *value_type(l->out, l->x);
  if (from >= 0) join_parts(l, to >= 0 ? OP_ALL_TO_ALL : OP_ALL_GATHER, &part, from, result);
  if (from == SPREAD_PARTIAL) add_across(l, to >= 0 ? OP_REDUCE_SCATTER : OP_ALL_REDUCE, result);
}

module *lower_redistributes(arena *store, const module *m) {
  module *out = module_derive(store, m);
  arena *scratch = arena_new(store);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  for (const op *o = m->ops; o != m->ops + m->op_count; o++) {
    if (o->kind != OP_REDISTRIBUTE) {
      module_copy_op(out, m, o, map);
      continue;
    }
    int x = map[op_args(m, o)[0]];
    lowering l = {out, o, op_line(o), m->values[o->first_result].name, x};
    lower(&l, redistributed_from(o), redistributed_to(o), result_type(m, o, 0));
    if (l.x != x) out->values[l.x].name = l.name;
    map[o->first_result] = l.x;
  }
  arena_free(scratch);
  return out;
}

bool *find_shared_by_tp(arena *a, const module *m) {
  bool *shared = arena_alloc(a, (size_t)m->value_count, sizeof *shared);
  for (const op *o = m->ops; o != m->ops + m->op_count; o++) {
    bool same = !(o->traits & TRAIT_PERSISTS) || declared_spread(o, AXIS_TP) < 0;
    for (int k = 0; k < o->arg_count; k++) same &= shared[op_args(m, o)[k]];
    if ((o->traits & TRAIT_MESH) && op_line(o).axis == AXIS_TP)
      same = o->kind == OP_ALL_REDUCE || o->kind == OP_ALL_GATHER;
    for (int k = 0; k < o->result_count; k++) shared[o->first_result + k] = same;
  }
  return shared;
}
