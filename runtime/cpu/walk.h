/* A walk through a shape in row-major order, keeping a position in each of two buffers. Broadcasting,
 * transposing, slicing and reducing differ only in their strides. */
#ifndef RUNTIME_CPU_WALK_H
#define RUNTIME_CPU_WALK_H

#include "ir/type.h"
#include "runtime/cpu/routines.h"

typedef struct walk_axis {
  int64_t size, strides[2];
} walk_axis;

/* Neighbouring axes are joined wherever both buffers allow, so that runs are as long as they can be. */
typedef struct walk {
  int rank;      /* 1 or more */
  int64_t count; /* of positions */
  const walk_axis *axes;
} walk;

walk walk_of(arena *a, const walk_axis *axes, int rank);
/* Through `shape`, in buffers of two types that broadcast to it. */
walk walk_broadcasting(arena *a, const type *shape, const type *first, const type *second);

static inline walk_axis walk_innermost(const walk *w) { return w->axes[w->rank - 1]; }

/* A stretch along the innermost axis. */
typedef struct walk_run {
  int64_t length, offsets[2];
} walk_run;

/* The run from `position`, which stops at `end` if not before. */
static inline walk_run walk_run_at(const walk *w, int64_t position, int64_t end) {
  walk_run run = {end - position, {0, 0}};
  for (int i = w->rank - 1; i >= 0; i--) {
    int64_t index = i ? position % w->axes[i].size : position;
    if (i) position /= w->axes[i].size;
    if (i == w->rank - 1) run.length = smaller(run.length, w->axes[i].size - index);
    run.offsets[0] += index * w->axes[i].strides[0];
    run.offsets[1] += index * w->axes[i].strides[1];
  }
  return run;
}

#endif
