#include "runtime/interpreter/mesh_kernels.h"

#include "ir/build.h"
#include "ir/dialect.h"

struct mesh_member {
  arena *arena;
  ps_group *pipeline, *lines[GRID_AXES];
  int places[GRID_AXES];
  ps_task **sums; /* under way */
  int sum_count, most_sums;
};

/* The `count` processes, `stride` apart, among which this one is number `place`. */
static ps_group *join_line(arena *a, ps_group *world, int count, int stride, int place) {
  if (count == ps_group_size(world)) return world;
  int *members = arena_ints(a, (size_t)count, 0);
  for (int i = 0; i < count; i++) members[i] = ps_group_rank(world) + (i - place) * stride;
  return group_subgroup(world, members, count);
}

mesh_member *mesh_join(arena *a, const ps_layout *layout, ps_group *world) {
  mesh_member *member = arena_alloc(a, 1, sizeof *member);
  *member = (mesh_member){.arena = a, .pipeline = world};
  int grid = layout_grid_size(layout);
  if (grid == 1) return member;
  int rank = ps_group_rank(world), strides[GRID_AXES] = {[AXIS_DP] = layout->tp, [AXIS_TP] = 1};
  member->pipeline = join_line(a, world, layout->pp, grid, rank / grid);
  for (grid_axis axis = 0; axis < GRID_AXES; axis++) {
    int count = layout_line(layout, axis).ranks;
    member->places[axis] = rank / strides[axis] % count;
    member->lines[axis] = join_line(a, world, count, strides[axis], member->places[axis]);
  }
  return member;
}

ps_group *mesh_pipeline(const mesh_member *member) { return member->pipeline; }

typedef struct collective {
  mesh_member *member;
  ps_group *group;
  operation operation; /* without its buffers */
  int64_t own_offset;  /* of the part that a reduce-scatter in place writes */
  bool overlaps;       /* it works in place, beside the jobs before opt */
  const char *what;
} collective;

static bool run_collective(const void *settings, const kernel_call *call) {
  const collective *c = settings;
  operation posted = c->operation;
  posted.input = call->data[0];
  posted.output = c->overlaps ? (char *)call->data[0] + c->own_offset : call->data[1];
  ps_task *task = group_post(c->group, &posted, 1, c->what);
  if (c->overlaps)
    c->member->sums[c->member->sum_count++] = task;
  else
    task_finish(task);
  return true;
}

int mesh_most_in_flight(const mesh_member *member) { return member->most_sums + 1; }

void mesh_finish_sums(mesh_member *member) {
  for (int i = 0; i < member->sum_count; i++) task_finish(member->sums[i]);
  member->sum_count = 0;
}

static operation_kind operation_of(const op *o) {
  if (o->kind == OP_ALL_GATHER) return OPERATION_ALL_GATHER;
  if (o->kind == OP_ALL_TO_ALL) return OPERATION_ALL_TO_ALL;
  return o->kind == OP_REDUCE_SCATTER || op_bool(o, "scatter") ? OPERATION_REDUCE_SCATTER
                                                               : OPERATION_ALL_REDUCE;
}

static kernel prepare_collective(mesh_member *member, const module *m, const op *o) {
  arena *a = member->arena;
  const value *x = &m->values[op_args(m, o)[0]];
  grid_line line = op_line(o);
  collective c = {member,
                  member->lines[line.axis],
                  {.kind = operation_of(o), .dtype = x->type->dtype, .count = type_count(x->type)},
                  op_bool(o, "scatter") ? type_bytes(x->type) / line.ranks * member->places[line.axis] : 0,
                  o->kind == OP_SUM_REPLICAS,
                  arena_format(a, "%%%s (%s)", x->name, describe_type(a, x->type))};
  if (c.operation.kind == OPERATION_REDUCE_SCATTER || c.operation.kind == OPERATION_ALL_TO_ALL)
    c.operation.count /= line.ranks;
  if (!c.group)
    fail_at(a->context, op_location(m, o), "%s needs a process group, and this run has none", o->name);
  if (c.overlaps)
    member->sums = arena_grow(a, member->sums, (size_t)member->most_sums++, sizeof *member->sums);
  return (kernel){run_collective, arena_copy(a, &c, 1, sizeof c)};
}

/* Both buffers of a local op, seen as matrices of this many rows. */
typedef struct row_copy {
  device *device;
  const op *op;
  dtype element;
  int64_t rows;
} row_copy;

static kernel prepare_on_rows(row_copy copy, op header, int64_t from_width, int64_t to_width) {
  module *m = module_new(copy.device->arena, &native_dialect, NULL);
  type from = {.dtype = copy.element, .rank = 2, .dims = {copy.rows, from_width}},
       to = {.dtype = copy.element, .rank = 2, .dims = {copy.rows, to_width}};
  op_set_attr(m->store, &header, attr_int("axis", 1));
  int x = build_value(m, op_blank(OP_INPUT), NULL, 0, "x", &from);
  int y = build_value(m, header, VALUES(x), "y", &to);
  return copy.device->table->prepare(copy.device, m, value_op(m, y));
}

static kernel prepare_pad(row_copy copy, int64_t from_width, int64_t to_width) {
  op header = op_like(OP_PAD, copy.op);
  op_set_attr(copy.device->arena, &header, attr_int("start", 0));
  return prepare_on_rows(copy, header, from_width, to_width);
}

static kernel prepare_slice(row_copy copy, int64_t from_width, int64_t start, int64_t to_width) {
  if (!to_width) return prepare_pad(copy, 0, 0);
  op header = op_like(OP_SLICE, copy.op);
  op_set_attr(copy.device->arena, &header, attr_int("start", start));
  op_set_attr(copy.device->arena, &header, attr_int("end", start + to_width));
  return prepare_on_rows(copy, header, from_width, to_width);
}

static bool run_both(const void *settings, const kernel_call *call) {
  const kernel *steps = settings;
  return steps[0].run(steps[0].settings, call) && steps[1].run(steps[1].settings, call);
}

static kernel prepare_packing(row_copy copy, const type *x, int place) {
  int axis = (int)op_int(copy.op, "axis");
  int64_t start = 0, held = op_int(copy.op, "size");
  narrow_to_shard(&start, &held, op_line(copy.op).ranks, place);
  int64_t width = type_extent(x, axis, x->rank), used = held * type_extent(x, axis + 1, x->rank);
  copy.rows = type_extent(x, 0, axis);
  if (copy.op->kind == OP_UNPACK_SHARD || used == width) return prepare_pad(copy, used, width);
  kernel steps[] = {prepare_pad(copy, 0, width), prepare_slice(copy, width, 0, used)};
  return (kernel){run_both, arena_copy(copy.device->arena, steps, 2, sizeof *steps)};
}

static kernel prepare_own_rows(device *d, const module *m, const op *o, int place) {
  op lookup = *o;
  lookup.kind = o->kind == OP_OWN_ROWS ? OP_EMBEDDING : OP_EMBEDDING_GRAD;
  op_set_attr(d->arena, &lookup,
              attr_int("first", place * shard_ceiling(op_int(o, "size"), op_line(o).ranks)));
  return d->table->prepare(d, m, arena_copy(d->arena, &lookup, 1, sizeof lookup));
}

kernel mesh_prepare(mesh_member *member, device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0);
  grid_line line = op_line(o);
  if (op_is_collective(o) && line.ranks > 1) return prepare_collective(member, m, o);
  int place = member->places[line.axis];
  if (o->kind == OP_OWN_ROWS || o->kind == OP_OWN_ROWS_GRAD) return prepare_own_rows(d, m, o, place);
  row_copy copy = {d, o, x->dtype, o->kind == OP_OWN_PART ? op_int(o, "runs") : 1};
  int64_t width = type_count(x) / copy.rows;
  if (o->kind == OP_OWN_PART)
    return prepare_slice(copy, width, width / line.ranks * place, width / line.ranks);
  /* A collective of one rank is a copy. */
  if (o->kind == OP_FIRST_ONLY || op_is_collective(o)) return prepare_pad(copy, place ? 0 : width, width);
  return prepare_packing(copy, x, place);
}
