#include "runtime/interpreter/mesh_kernels.h"

#include "ir/base/name_map.h"
#include "ir/build.h"
#include "ir/dialect.h"

typedef struct collective {
  ps_group *group;
  operation *operations; /* several for a bucket of sums */
  int count;
  const char *what;
  ps_task *task; /* of a bucket that is under way */
} collective;

struct mesh_member {
  arena *arena;
  const ps_layout *layout;
  ps_group *world, *pipeline;
  int places[GRID_AXES];
  name_map rehearsed; /* forms of collectives */
  collective *buckets;
  int bucket_count;
};

/* The `count` processes, `stride` apart, among which this one is number `place`. */
static ps_group *join_line(const mesh_member *member, int count, int stride, int place, traffic use) {
  arena *scratch = arena_new(member->arena);
  int *members = arena_ints(scratch, (size_t)count, 0);
  for (int i = 0; i < count; i++) members[i] = ps_group_rank(member->world) + (i - place) * stride;
  ps_group *line = group_for_traffic(member->world, members, count, use);
  arena_free(scratch);
  return line;
}

mesh_member *mesh_join(arena *a, const ps_layout *layout, ps_group *world) {
  mesh_member *member = arena_alloc(a, 1, sizeof *member);
  *member =
      (mesh_member){.arena = a, .layout = layout, .world = world, .pipeline = world, .rehearsed.arena = a};
  if (!world) return member;
  int grid = layout_grid_size(layout), rank = ps_group_rank(world), positions = ps_group_size(world) / grid;
  if (positions > 1) member->pipeline = join_line(member, positions, grid, rank / grid, TRAFFIC_PIPELINE);
  for (grid_axis axis = 0; axis < GRID_AXES; axis++) member->places[axis] = grid_place(layout, axis, rank);
  return member;
}

ps_group *mesh_pipeline(const mesh_member *member) { return member->pipeline; }

/* A line's members prepare the same ops in the same order, so they all come here together. */
static ps_group *group_of(const mesh_member *member, const module *m, const op *o, traffic use) {
  if (!member->world)
    fail_at(member->arena->context, op_location(m, o), "%s needs a process group, and this run has none",
            o->name);
  grid_line line = op_line(o);
  return join_line(member, line.ranks, grid_stride(member->layout, line.axis), member->places[line.axis],
                   use);
}

static bool run_collective(const void *settings, const kernel_call *call) {
  const collective *c = settings;
  operation posted = *c->operations;
  posted.input = call->data[0];
  posted.output = call->data[1];
  task_finish(group_post(c->group, &posted, 1, c->what));
  return true;
}

static operation_kind operation_of(const op *o) {
  if (o->kind == OP_ALL_GATHER) return OPERATION_ALL_GATHER;
  if (o->kind == OP_ALL_TO_ALL) return OPERATION_ALL_TO_ALL;
  return o->kind == OP_REDUCE_SCATTER || op_bool(o, "scatter") ? OPERATION_REDUCE_SCATTER
                                                               : OPERATION_ALL_REDUCE;
}

/* Without its buffers. */
static operation describe_collective(const module *m, const op *o) {
  const type *x = arg_type(m, o, 0);
  operation described = {.kind = operation_of(o), .dtype = x->dtype, .count = type_count(x)};
  if (described.kind == OPERATION_REDUCE_SCATTER || described.kind == OPERATION_ALL_TO_ALL)
    described.count /= op_line(o).ranks;
  return described;
}

static const char *describe_operand(arena *a, const module *m, const op *o) {
  const value *x = &m->values[op_args(m, o)[0]];
  return arena_format(a, "%%%s (%s)", x->name, describe_type(a, x->type));
}

static kernel prepare_collective(mesh_member *member, const module *m, const op *o) {
  arena *a = member->arena;
  operation own = describe_collective(m, o);
  collective c = {group_of(member, m, o, TRAFFIC_IN_LINE), arena_copy(a, &own, 1, sizeof own), 1,
                  describe_operand(a, m, o), NULL};
  const char *form =
      arena_format(a, "%d %d %d %lld", op_line(o).axis, own.kind, own.dtype, (long long)own.count);
  int known = (int)member->rehearsed.count;
  if (name_map_add(&member->rehearsed, form, known) == known) group_rehearse(c.group, &own, 1, c.what);
  return (kernel){run_collective, arena_copy(a, &c, 1, sizeof c)};
}

void mesh_prepare_buckets(mesh_member *member, gradient_buckets buckets) {
  arena *a = member->arena;
  member->buckets = arena_alloc(a, (size_t)buckets.count, sizeof *member->buckets);
  for (; member->bucket_count < buckets.count; member->bucket_count++) {
    const gradient_bucket *b = &buckets.items[member->bucket_count];
    collective *c = &member->buckets[member->bucket_count];
    *c = (collective){group_of(member, b->body, b->sums[0], TRAFFIC_GRADIENTS),
                      arena_alloc(a, (size_t)b->count, sizeof *c->operations), b->count,
                      describe_operand(a, b->body, b->sums[0]), NULL};
    if (b->count > 1) c->what = arena_format(a, "%s and %d more", c->what, b->count - 1);
    for (int i = 0; i < b->count; i++) c->operations[i] = describe_collective(b->body, b->sums[i]);
    group_rehearse(c->group, c->operations, c->count, c->what);
  }
}

void mesh_start_bucket(mesh_member *member, int index, void *const *gradients) {
  collective *c = &member->buckets[index];
  for (int i = 0; i < c->count; i++) {
    operation *o = &c->operations[i];
    int64_t place = o->kind == OPERATION_REDUCE_SCATTER ? ps_group_rank(c->group) : 0;
    o->input = gradients[i];
    o->output = (char *)gradients[i] + place * o->count * dtype_size(o->dtype);
  }
  c->task = group_post(c->group, c->operations, c->count, c->what);
}

void mesh_finish_buckets(mesh_member *member) {
  for (int i = 0; i < member->bucket_count; i++) task_finish(member->buckets[i].task);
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
