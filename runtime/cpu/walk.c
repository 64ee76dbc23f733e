#include "runtime/cpu/walk.h"

static bool continues(const walk_axis *outer, const walk_axis *inner) {
  return outer->strides[0] == inner->size * inner->strides[0] &&
         outer->strides[1] == inner->size * inner->strides[1];
}

walk walk_of(arena *a, const walk_axis *axes, int rank) {
  walk_axis joined[MAX_RANK] = {{1, {0, 0}}};
  walk w = {.count = 1};
  for (int i = 0; i < rank; i++) {
    if (axes[i].size == 1) continue;
    walk_axis next = axes[i];
    if (w.rank && continues(&joined[w.rank - 1], &next)) next.size *= joined[--w.rank].size;
    joined[w.rank++] = next;
    w.count *= axes[i].size;
  }
  if (!w.rank) w.rank = 1;
  w.axes = arena_copy(a, joined, w.rank, sizeof *joined);
  return w;
}

static int64_t broadcast_stride(const type *t, const type *shape, int axis) {
  axis -= shape->rank - t->rank;
  return axis < 0 || t->dims[axis] == 1 ? 0 : type_extent(t, axis + 1, t->rank);
}

walk walk_broadcasting(arena *a, const type *shape, const type *first, const type *second) {
  walk_axis axes[MAX_RANK];
  for (int i = 0; i < shape->rank; i++)
    axes[i] =
        (walk_axis){shape->dims[i], {broadcast_stride(first, shape, i), broadcast_stride(second, shape, i)}};
  return walk_of(a, axes, shape->rank);
}
