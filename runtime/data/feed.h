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
  /* Tokens: a sequence is `length` tokens, and this input has `taken` from `skipped` on. It reads `beyond`
   * more after the last sequence. */
  int64_t length, skipped, taken, beyond;
  int64_t vocabulary; /* 0 where unknown */
  int64_t start;      /* the row or token of the source at which the stream starts */
} feed;

typedef struct feed_sources {
  const stored_tensor *tokens; /* or NULL */
  const tensor_set *data;      /* or NULL */
  bool random;
  uint64_t seed;
} feed_sources;

/* One for each of `inputs`, in their order. It fails where the sources do not fit the program. `whole` is the
 * plan's source, or NULL. */
feed *feeds_open(arena *a, const ps_plan *plan, const module *whole, const held_tensors *inputs,
                 const feed_sources *sources);
/* Elements of the stream, from number `first`. It allocates nothing, and several threads may call it at once.
 */
void feed_read(ps_context *context, const feed *f, uint64_t first, int64_t count, void *out);
/* The row or token of the source that follows the stream's first `rows`. At the source's end it has not yet
 * wrapped round, since the source may grow. */
int64_t feed_place_after(const feed *f, uint64_t rows);
/* The rows of a stored source, or its tokens. */
int64_t feed_source_size(const feed *f);
/* Whether the source holds exactly one micro-batch, such as a mask. */
bool feed_is_constant(const feed *f);
/* Whether a tensor of this name gives a parameter, Paddle's learning rate, one value for each step. */
bool is_learning_rate(const char *name);

#endif
