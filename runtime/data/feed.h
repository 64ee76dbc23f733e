/* Where a program's inputs come from. Each input is an endless stream of rows along axis 0, and a micro-batch
 * is a stretch of it. A row depends on its number alone, so every layout sees the same data. */
#ifndef RUNTIME_DATA_FEED_H
#define RUNTIME_DATA_FEED_H

#include "runtime/data/catalog.h"
#include "runtime/data/random_fill.h"
#include "runtime/tensors/stored.h"

typedef enum feed_kind { FEED_ROWS, FEED_TOKENS, FEED_RANDOM } feed_kind;

typedef struct feed {
  feed_kind kind;
  const char *name;
  const type *type;
  int64_t rows, row_size; /* of one micro-batch, and the elements of one row; a scalar is one row */
  const stored_tensor *stored;
  fill_rule random;
  /* Tokens: sequence s is the `length` tokens from s * length, and this input has `taken` from `skipped` on.
   */
  int64_t length, skipped, taken;
  int64_t vocabulary; /* 0 where unknown */
} feed;

typedef struct feed_sources {
  const stored_tensor *tokens; /* or NULL */
  const tensor_set *data;      /* or NULL */
  bool random;
  uint64_t seed;
} feed_sources;

/* One for each of `inputs`, in their order. It fails where the sources do not fit the program. */
const feed *feeds_open(arena *a, const ps_plan *plan, const held_tensors *inputs,
                       const feed_sources *sources);
/* One micro-batch. It allocates nothing, and several threads may call it at once. */
void feed_fill(ps_context *context, const feed *f, uint64_t first_row, void *out);

#endif
