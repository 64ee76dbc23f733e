#include "runtime/tensors/box.h"

#include <string.h>

box box_whole(const type *t) {
  box whole = {.rank = t->rank};
  for (int i = 0; i < t->rank; i++) whole.shape[i] = t->dims[i];
  return whole;
}

type box_type(const box *b, dtype element) {
  type t = {.dtype = element, .rank = b->rank};
  for (int i = 0; i < b->rank; i++) t.dims[i] = b->shape[i];
  return t;
}

int64_t box_count(const box *b) {
  int64_t count = 1;
  for (int i = 0; i < b->rank; i++) count *= b->shape[i];
  return count;
}

bool box_equal(const box *a, const box *b) {
  size_t bytes = (size_t)a->rank * sizeof *a->shape;
  return a->rank == b->rank && !memcmp(a->offset, b->offset, bytes) && !memcmp(a->shape, b->shape, bytes);
}

bool box_intersect(const box *a, const box *b, box *shared) {
  box common = {.rank = a->rank};
  for (int i = 0; i < a->rank; i++) {
    int64_t a_end = a->offset[i] + a->shape[i], b_end = b->offset[i] + b->shape[i];
    common.offset[i] = a->offset[i] > b->offset[i] ? a->offset[i] : b->offset[i];
    common.shape[i] = (a_end < b_end ? a_end : b_end) - common.offset[i];
    if (common.shape[i] <= 0) return false;
  }
  *shared = common;
  return true;
}

box_runs box_runs_in(const box *holder, const box *part) {
  int64_t length = 1;
  for (int i = part->rank - 1; i >= 0; i--) {
    length *= part->shape[i];
    if (part->shape[i] != holder->shape[i]) break;
  }
  return (box_runs){length ? box_count(part) / length : 0, length};
}

int64_t box_locate(const box *holder, const box *part, int64_t index) {
  int64_t place = 0, stride = 1;
  for (int i = part->rank - 1; i >= 0; i--) {
    place += (part->offset[i] - holder->offset[i] + index % part->shape[i]) * stride;
    index /= part->shape[i];
    stride *= holder->shape[i];
  }
  return place;
}

void box_copy(void *to, const box *to_box, const void *from, const box *from_box, const box *part,
              int element_size) {
  box_runs in_target = box_runs_in(to_box, part), in_source = box_runs_in(from_box, part);
  box_runs runs = in_target.length < in_source.length ? in_target : in_source;
  for (int64_t i = 0; i < runs.count; i++)
    memcpy((char *)to + box_locate(to_box, part, i * runs.length) * element_size,
           (const char *)from + box_locate(from_box, part, i * runs.length) * element_size,
           (size_t)(runs.length * element_size));
}

/* Axes after `axis` stay whole, `axis` is cut in strides, and those before it are taken one index at a time.
 */
typedef struct cut {
  int axis; /* -1 where the box fits in one chunk */
  int64_t stride, strides;
} cut;

static cut choose_cut(const box *b, int64_t most) {
  int64_t inner = 1;
  for (int i = b->rank - 1; i >= 0; i--) {
    int64_t stride = most / inner;
    if (b->shape[i] > stride) return (cut){i, stride, (b->shape[i] + stride - 1) / stride};
    inner *= b->shape[i];
  }
  return (cut){-1, 0, 1};
}

int64_t box_chunk_count(const box *b, int64_t most) {
  if (!box_count(b)) return 0;
  cut c = choose_cut(b, most);
  int64_t count = c.strides;
  for (int i = 0; i < c.axis; i++) count *= b->shape[i];
  return count;
}

box box_chunk(const box *b, int64_t most, int64_t index) {
  box chunk = *b;
  cut c = choose_cut(b, most);
  if (c.axis < 0) return chunk;
  int64_t start = index % c.strides * c.stride, left = b->shape[c.axis] - start;
  chunk.offset[c.axis] += start;
  chunk.shape[c.axis] = left < c.stride ? left : c.stride;
  index /= c.strides;
  for (int i = c.axis - 1; i >= 0; i--) {
    chunk.offset[i] += index % b->shape[i];
    chunk.shape[i] = 1;
    index /= b->shape[i];
  }
  return chunk;
}
