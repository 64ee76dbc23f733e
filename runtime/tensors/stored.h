/* Tensors outside the program: in a file, or in a caller's memory. They are read in parts, and never held
 * whole. Reading allocates nothing, and several threads may do it at once, each with its own context. */
#ifndef RUNTIME_TENSORS_STORED_H
#define RUNTIME_TENSORS_STORED_H

#include "ir/base/context.h"
#include "ir/base/name_map.h"
#include "runtime/tensors/box.h"
#include "runtime/tensors/encoding.h"

typedef struct byte_source {
  const char *name;
  int descriptor;
  const char *memory; /* where set, it is read instead of the descriptor */
  int64_t size;
} byte_source;

/* Open until `a` is freed. A pipe is read into memory at once. */
const byte_source *byte_source_open(arena *a, const char *path);
void byte_source_read(ps_context *context, const byte_source *from, int64_t offset, void *out, int64_t bytes);

typedef struct stored_tensor {
  const char *name;
  const encoding *encoding;
  box whole;
  const byte_source *source;
  int64_t start; /* of its bytes in the source */
} stored_tensor;

/* Sets the shape of a tensor that has its encoding. Returns its bytes; -1 where they are past the limit. */
int64_t stored_set_shape(stored_tensor *t, const int64_t *dims, int rank);
/* Such as "F16[4, 8]". */
const char *describe_stored(arena *a, const stored_tensor *t);
/* Both need encoding_converts. They fail on a value that `to` cannot hold. */
void stored_read(ps_context *context, const stored_tensor *t, int64_t first, int64_t count, dtype to,
                 void *out);
void stored_read_box(ps_context *context, const stored_tensor *t, const box *part, dtype to, void *out);

typedef struct tensor_set {
  const char *name; /* for messages */
  stored_tensor *items;
  int count;
  name_map by_name;
} tensor_set;

tensor_set *tensor_set_new(arena *a, const char *name);
/* Fails where the name is taken. */
void tensor_set_add(tensor_set *set, const stored_tensor *t);
/* NULL where there is none, or no set. */
const stored_tensor *tensor_set_find(const tensor_set *set, const char *name);
/* Such as "a, b, c and 4 more": the tensors whose names `known`, which may be NULL, lacks. NULL for none. */
const char *tensor_set_others(arena *a, const tensor_set *set, const name_map *known);

#endif
