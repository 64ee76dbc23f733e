/* Kernels that move elements without looking at them. */
#include <string.h>

#include "ir/ops/geometry.h"
#include "runtime/cpu/kernels.h"
#include "runtime/cpu/walk.h"

/* Fills one buffer, in order, from a walk through another. */
typedef struct gather_settings {
  pieces elements;
  walk walk;
  int64_t start;
  int from, to, size;
} gather_settings;

static inline void copy_spaced(char *to, const char *from, int64_t count, int64_t stride, int size) {
  for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride * size, size);
}

/* With a constant size, each memcpy is one move. */
static void copy_run(char *to, const char *from, int64_t count, int64_t stride, int size) {
  if (stride == 1) {
    memmove(to, from, count * size); /* assign(w, w) overlaps */
    return;
  }
  switch (size) {
    case 1: copy_spaced(to, from, count, stride, 1); break;
    case 2: copy_spaced(to, from, count, stride, 2); break;
    case 4: copy_spaced(to, from, count, stride, 4); break;
    default: copy_spaced(to, from, count, stride, 8);
  }
}

static void gather_item(const work *w, int64_t item) {
  const gather_settings *s = w->settings;
  const char *from = (const char *)w->data[s->from] + s->start * s->size;
  for (int64_t at = piece_start(s->elements, item), end = piece_end(s->elements, item); at < end;) {
    walk_run run = walk_run_at(&s->walk, at, end);
    copy_run((char *)w->data[s->to] + at * s->size, from + run.offsets[0] * s->size, run.length,
             walk_innermost(&s->walk).strides[0], s->size);
    at += run.length;
  }
}

static kernel gather(cpu_device *d, const module *m, const op *o, walk through, int64_t start) {
  int from = o->kind == OP_ASSIGN;
  gather_settings s = {pieces_of(through.count, 1),         through, start, from, !from,
                       dtype_size(arg_type(m, o, 0)->dtype)};
  return cpu_item_kernel(d, gather_item, piece_count(s.elements), &s, sizeof s);
}

kernel cpu_copy(cpu_device *d, const module *m, const op *o) {
  return gather(d, m, o, walk_of(d->base.arena, &(walk_axis){type_count(arg_type(m, o, 0)), {1, 0}}, 1), 0);
}

kernel cpu_transpose(cpu_device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0);
  walk_axis axes[MAX_RANK];
  for (int i = 0; i < x->rank; i++) {
    int axis = transpose_source_axis(o, i);
    axes[i] = (walk_axis){x->dims[axis], {type_extent(x, axis + 1, x->rank), 0}};
  }
  return gather(d, m, o, walk_of(d->base.arena, axes, x->rank), 0);
}

kernel cpu_broadcast(cpu_device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0);
  return gather(d, m, o, walk_broadcasting(d->base.arena, result_type(m, o, 0), x, x), 0);
}

kernel cpu_slice(cpu_device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0), *y = result_type(m, o, 0);
  int axis = op_axis(o, x);
  walk_axis axes[] = {{type_extent(x, 0, axis), {type_extent(x, axis, x->rank), 0}},
                      {type_extent(y, axis, y->rank), {1, 0}}};
  return gather(d, m, o, walk_of(d->base.arena, axes, 2),
                slice_start(o, x) * type_extent(x, axis + 1, x->rank));
}

/* Each row of the result is zeros, then a row of each argument, then zeros. Sizes are in bytes. */
typedef struct join_settings {
  pieces rows;
  int64_t before, row_bytes;
  const int64_t *part_bytes;
  int parts;
} join_settings;

static void join_item(const work *w, int64_t item) {
  const join_settings *s = w->settings;
  for (int64_t row = piece_start(s->rows, item); row < piece_end(s->rows, item); row++) {
    char *to = (char *)w->data[s->parts] + row * s->row_bytes;
    int64_t at = s->before;
    if (at) memset(to, 0, at);
    for (int i = 0; i < s->parts; at += s->part_bytes[i++])
      if (s->part_bytes[i])
        memcpy(to + at, (const char *)w->data[i] + row * s->part_bytes[i], s->part_bytes[i]);
    if (at < s->row_bytes) memset(to + at, 0, s->row_bytes - at);
  }
}

static kernel join(cpu_device *d, const module *m, const op *o, int64_t start) {
  const type *y = result_type(m, o, 0);
  int axis = op_axis(o, y);
  int64_t unit = type_extent(y, axis + 1, y->rank) * dtype_size(y->dtype);
  int64_t *part_bytes = arena_alloc(d->base.arena, o->arg_count, sizeof *part_bytes);
  for (int i = 0; i < o->arg_count; i++) part_bytes[i] = arg_type(m, o, i)->dims[axis] * unit;
  join_settings s = {pieces_of(type_extent(y, 0, axis), type_extent(y, axis, y->rank)), start * unit,
                     y->dims[axis] * unit, part_bytes, o->arg_count};
  return cpu_item_kernel(d, join_item, piece_count(s.rows), &s, sizeof s);
}

kernel cpu_pad(cpu_device *d, const module *m, const op *o) { return join(d, m, o, op_int(o, "start")); }
kernel cpu_concat(cpu_device *d, const module *m, const op *o) { return join(d, m, o, 0); }
