/* Who holds what of a distributed tensor. */
#include <string.h>

#include "ir/mesh/redistribution.h"
#include "ir/mesh_ops.h"

static ps_placement read_placement(ps_context *context, const distribution *d, int axis, ps_placement p) {
  const char *name = d->mesh->names[axis];
  int dims = d->whole.rank;
  if ((unsigned)p.kind > PS_PARTIAL_MIN)
    fail(context, PS_ERROR_USAGE, "the placement on axis '%s' is of no known kind", name);
  if (p.kind == PS_SHARD && (p.dim < -dims || p.dim >= dims))
    fail(context, PS_ERROR_USAGE, "axis '%s' shards dimension %d, but the tensor has %d", name, p.dim, dims);
  if (p.kind == PS_PARTIAL_AVERAGE && d->whole.dtype != DTYPE_F32 && d->whole.dtype != DTYPE_F64)
    fail(context, PS_ERROR_USAGE, "axis '%s' holds an average, which needs f32 or f64, not %s", name,
         dtype_name(d->whole.dtype));
  if (d->mesh->sizes[axis] == 1) return (ps_placement){PS_REPLICATE, 0};
  return (ps_placement){p.kind, p.kind != PS_SHARD ? 0 : p.dim < 0 ? p.dim + dims : p.dim};
}

/* All but the sizes of its dimensions. `shape` is set to the caller's. */
static distribution read_placements(ps_context *context, const ps_distribution *given,
                                    const int64_t **shape) {
  ps_distribution ours;
  read_options(context, &ours, sizeof ours, given);
  if (!ours.mesh || (ours.mesh->axis_count && !ours.placements))
    fail(context, PS_ERROR_USAGE, "a distribution needs a mesh, and a placement for each of its axes");
  if (ours.dim_count < 0 || ours.dim_count > MAX_RANK || (unsigned)ours.dtype >= PS_OTHER_DTYPE)
    fail(context, PS_ERROR_USAGE, "a tensor has up to %d dimensions, and a known element type", MAX_RANK);
  distribution d = {ours.mesh, .whole = {.dtype = (dtype)ours.dtype, .rank = ours.dim_count}};
  for (int axis = 0, partial = -1; axis < d.mesh->axis_count; axis++) {
    d.placements[axis] = read_placement(context, &d, axis, ours.placements[axis]);
    if (!placement_is_partial(d.placements[axis])) continue;
    if (partial >= 0 && placement_reduction(d.placements[partial]) != placement_reduction(d.placements[axis]))
      fail(context, PS_ERROR_USAGE,
           "the result of reducing axes '%s' and '%s' would depend on which went first",
           d.mesh->names[partial], d.mesh->names[axis]);
    partial = axis;
  }
  *shape = ours.shape;
  return d;
}

static void copy_dims(int64_t *to, const int64_t *from, int count) {
  for (int i = 0; i < count; i++) to[i] = from[i];
}

static void read_shape(ps_context *context, type *t, const int64_t *shape) {
  if (t->rank && !shape) fail(context, PS_ERROR_USAGE, "the tensor's shape is missing");
  copy_dims(t->dims, shape, t->rank);
}

static void check_size(ps_context *context, const type *t) {
  if (type_bytes(t) < 0)
    fail(context, PS_ERROR_USAGE, "a tensor's sizes cannot be negative, and it may hold at most 2^48 bytes");
}

distribution distribution_read(ps_context *context, const ps_distribution *given) {
  const int64_t *shape;
  distribution d = read_placements(context, given, &shape);
  read_shape(context, &d.whole, shape);
  check_size(context, &d.whole);
  return d;
}

type distribution_slice(const distribution *d, int member, int64_t offset[MAX_RANK]) {
  memset(offset, 0, MAX_RANK * sizeof *offset);
  if (member == NO_MEMBER) return (type){.dtype = d->whole.dtype, .rank = d->whole.rank};
  type local = d->whole;
  for (int axis = 0; axis < d->mesh->axis_count; axis++) {
    ps_placement p = d->placements[axis];
    if (p.kind == PS_SHARD)
      narrow_to_shard(&offset[p.dim], &local.dims[p.dim], d->mesh->sizes[axis],
                      mesh_place(d->mesh, member, axis));
  }
  return local;
}

ps_status ps_distribution_slice(ps_context *context, const ps_distribution *given, int rank, int64_t *offset,
                                int64_t *local_shape) {
  trap t;
  if (TRAP(context, &t)) {
    distribution d = distribution_read(context, given);
    int64_t start[MAX_RANK];
    type local = distribution_slice(&d, mesh_member_of(d.mesh, rank), start);
    if (offset) copy_dims(offset, start, local.rank);
    if (local_shape) copy_dims(local_shape, local.dims, local.rank);
  }
  return trap_close(&t);
}

/* Whether the member is first along each axis that does not shard `dim`. */
static bool counts_towards(const distribution *d, int member, int dim) {
  for (int axis = 0; axis < d->mesh->axis_count; axis++)
    if (!placement_shards(d->placements[axis], dim) && mesh_place(d->mesh, member, axis)) return false;
  return true;
}

static void find_whole_shape(arena *a, distribution *d, const int64_t *const *local_shapes) {
  type local = d->whole;
  for (int member = 0; member < d->mesh->member_count; member++) {
    read_shape(a->context, &local, local_shapes[member]);
    check_size(a->context, &local);
    for (int dim = 0; dim < local.rank; dim++)
      if (counts_towards(d, member, dim) &&
          __builtin_add_overflow(d->whole.dims[dim], local.dims[dim], &d->whole.dims[dim]))
        check_size(a->context, &(type){.rank = 1, .dims = {-1}});
  }
  check_size(a->context, &d->whole);
  for (int member = 0; member < d->mesh->member_count; member++) {
    int64_t offset[MAX_RANK];
    type expected = distribution_slice(d, member, offset);
    read_shape(a->context, &local, local_shapes[member]);
    if (!type_equal(&local, &expected))
      fail(a->context, PS_ERROR_INPUT,
           "the slices add up to %s, of which rank %d must hold %s, but it has %s",
           describe_type(a, &d->whole), d->mesh->ranks[member], describe_type(a, &expected),
           describe_type(a, &local));
  }
}

ps_status ps_distribution_whole_shape(ps_context *context, const ps_distribution *given,
                                      const int64_t *const *local_shapes, int64_t *shape) {
  trap t;
  if (TRAP(context, &t)) {
    const int64_t *unread;
    distribution d = read_placements(context, given, &unread);
    find_whole_shape(&t.scratch, &d, local_shapes);
    copy_dims(shape, d.whole.dims, d.whole.rank);
  }
  return trap_close(&t);
}

static void fill_open_size(arena *a, type *t, const type *before) {
  int64_t *open = NULL;
  for (int i = 0; i < t->rank && !open; i++)
    if (t->dims[i] == -1) *(open = &t->dims[i]) = 1;
  int64_t known = type_count(t);
  if (open && known > 0) *open = type_count(before) / known;
  if (t->dtype != before->dtype || type_count(t) != type_count(before) || (open && known <= 0))
    fail(a->context, PS_ERROR_INPUT, "the elements of %s do not fill that shape, which may hold one -1",
         describe_type(a, before));
}

static void check_local_sizes(arena *a, const distribution *from, const distribution *to) {
  if (from->mesh->member_count != to->mesh->member_count || !same_partial_terms(a, from, to))
    fail(a->context, PS_ERROR_INPUT,
         "a reshape moves nothing, so it must keep the ranks, and what is partial");
  for (int member = 0; member < to->mesh->member_count; member++) {
    int64_t offset[MAX_RANK];
    int rank = to->mesh->ranks[member];
    type before = distribution_slice(from, mesh_member_of(from->mesh, rank), offset);
    type after = distribution_slice(to, member, offset);
    if (type_count(&before) != type_count(&after))
      fail(a->context, PS_ERROR_INPUT, "rank %d holds %s, which cannot be reshaped to its new slice, %s",
           rank, describe_type(a, &before), describe_type(a, &after));
  }
}

ps_status ps_distribution_reshape(ps_context *context, const ps_distribution *from, const ps_distribution *to,
                                  int64_t *shape) {
  trap t;
  if (TRAP(context, &t)) {
    const int64_t *wanted;
    distribution before = distribution_read(context, from), after = read_placements(context, to, &wanted);
    read_shape(context, &after.whole, wanted);
    fill_open_size(&t.scratch, &after.whole, &before.whole);
    check_local_sizes(&t.scratch, &before, &after);
    copy_dims(shape, after.whole.dims, after.whole.rank);
  }
  return trap_close(&t);
}
