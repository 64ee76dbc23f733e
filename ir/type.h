/* Tensor types. Tensors are dense and row-major. */
#ifndef IR_TYPE_H
#define IR_TYPE_H

#include "ir/base/limits.h"
#include "ir/base/writer.h"
#include "ir/dtype.h"

typedef struct type {
  dtype dtype;
  int rank;
  int64_t dims[MAX_RANK];   /* -1 where another dialect leaves one open */
  const char *spelling;     /* as another dialect wrote it; NULL in ours */
  const struct type *parts; /* of another dialect's tuple; or the bytes of a tensor of DTYPE_OTHER */
  int part_count;
} type;

const char *dtype_name(dtype element);
/* In any letter case; DTYPE_OTHER where unknown. */
dtype dtype_named(const char *name, size_t length);
int dtype_size(dtype element);
/* As type_bytes, but a tuple has those of its parts. */
int64_t type_footprint(const type *t);
static inline bool dtype_is_float(dtype element) { return element >= DTYPE_F16 && element <= DTYPE_F64; }
dtype dtype_promote(dtype a, dtype b);

/* Both are -1 where the size is unknown, or past MAX_TENSOR_BYTES. */
int64_t type_count(const type *t);
int64_t type_bytes(const type *t);
/* The product of dims[from] up to, but without, dims[to]. */
int64_t type_extent(const type *t, int from, int to);

bool type_same_shape(const type *a, const type *b);
bool type_equal(const type *a, const type *b);
/* NumPy's rule, on shapes alone; `result` takes a's element type. */
bool type_broadcast(const type *a, const type *b, type *result);

void write_type(writer *out, const type *t);
const char *describe_type(arena *a, const type *t);

#endif
