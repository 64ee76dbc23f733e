#include "ir/type.h"

#include <string.h>
#include <strings.h>

static const struct {
  const char *name;
  int size;
} elements[] = {
    [DTYPE_BOOL] = {"bool", 1}, [DTYPE_U8] = {"u8", 1},   [DTYPE_I8] = {"i8", 1},
    [DTYPE_I32] = {"i32", 4},   [DTYPE_I64] = {"i64", 8}, [DTYPE_F16] = {"f16", 2},
    [DTYPE_BF16] = {"bf16", 2}, [DTYPE_F32] = {"f32", 4}, [DTYPE_F64] = {"f64", 8},
    [DTYPE_OTHER] = {"?", 0},
};

const char *dtype_name(dtype element) { return elements[element].name; }
int dtype_size(dtype element) { return elements[element].size; }

dtype dtype_named(const char *name, size_t length) {
  dtype element = DTYPE_BOOL;
  for (; element < DTYPE_OTHER; element++)
    if (strlen(dtype_name(element)) == length && strncasecmp(dtype_name(element), name, length) == 0) break;
  return element;
}

dtype dtype_promote(dtype a, dtype b) {
  dtype low = a < b ? a : b, high = a < b ? b : a;
  if (low == DTYPE_U8 && high == DTYPE_I8) return DTYPE_I32;
  return low == DTYPE_F16 && high == DTYPE_BF16 ? DTYPE_F32 : high;
}

/* An empty axis counts as 1 towards the limit, so that no part of a valid shape can overflow. */
int64_t type_bytes(const type *t) {
  int64_t bytes = elements[t->dtype].size, kept = -1;
  for (int i = 0; i < t->rank; i++) {
    if (t->dims[i] == 0)
      kept = 0;
    else if (t->dims[i] < 0 || __builtin_mul_overflow(bytes, t->dims[i], &bytes))
      return -1;
  }
  return bytes == 0 || bytes > MAX_TENSOR_BYTES ? -1 : bytes & kept;
}

int64_t type_count(const type *t) { return type_bytes(t) < 0 ? -1 : type_extent(t, 0, t->rank); }

int64_t type_extent(const type *t, int from, int to) {
  int64_t extent = 1;
  for (int i = from; i < to; i++) extent *= t->dims[i];
  return extent;
}

bool type_same_shape(const type *a, const type *b) {
  return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

bool type_equal(const type *a, const type *b) {
  if (a == b && a->dtype != DTYPE_OTHER) return true;
  if (a->dtype != b->dtype || !type_same_shape(a, b)) return false;
  return a->dtype != DTYPE_OTHER || (a->spelling && b->spelling && strcmp(a->spelling, b->spelling) == 0);
}

bool type_broadcast(const type *a, const type *b, type *result) {
  type joined = {.dtype = a->dtype, .rank = a->rank > b->rank ? a->rank : b->rank};
  for (int back = 1; back <= joined.rank; back++) {
    int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
    int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
    if (x != y && x != 1 && y != 1) return false;
    joined.dims[joined.rank - back] = x == 1 ? y : x;
  }
  *result = joined;
  return true;
}

void write_type(writer *out, const type *t) {
  write_text(out, dtype_name(t->dtype));
  write_bytes(out, "[", 1);
  for (int i = 0; i < t->rank; i++) {
    if (i) write_bytes(out, ", ", 2);
    write_int(out, t->dims[i]);
  }
  write_bytes(out, "]", 1);
}

const char *describe_type(arena *a, const type *t) {
  if (t->dtype == DTYPE_OTHER && t->spelling) return t->spelling;
  writer out = {.arena = a};
  write_type(&out, t);
  return writer_text(&out);
}

int64_t type_footprint(const type *t) {
  if (!t->parts) return type_bytes(t);
  int64_t bytes = 0;
  for (int i = 0; i < t->part_count; i++) {
    int64_t part = type_footprint(&t->parts[i]);
    if (part < 0 || (bytes += part) > MAX_TENSOR_BYTES) return -1;
  }
  return bytes;
}
