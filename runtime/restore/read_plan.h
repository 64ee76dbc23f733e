/* Who reads which stored bytes, and who needs them. Each shard has one reader, which goes through it in
 * chunks, so each byte leaves the disk once. Every rank derives the same batches in the same order. */
#ifndef RUNTIME_RESTORE_READ_PLAN_H
#define RUNTIME_RESTORE_READ_PLAN_H

#include "runtime/checkpoint/index.h"

/* The ranks that hold one and the same box of a tensor need the same of a chunk, so they share an item. */
typedef struct read_item {
  box part;        /* in the whole tensor */
  const box *held; /* by each of these ranks */
  bool is_local;   /* the reader is one of them, and copies it */
  int *remote;     /* the others, in rising order */
  int remote_count;
} read_item;

typedef struct read_chunk {
  int wanted; /* an index into the wanted tensors */
  const sharded_tensor *tensor;
  const shard *shard;
  box part;
  int reader;
  read_item *items;
  int item_count;
} read_chunk;

typedef struct read_batch {
  read_chunk *chunks;
  int chunk_count;
} read_batch;

typedef struct read_request {
  const checkpoint *stored;
  const held_tensor *const *wanted; /* each is in `stored`, with the same type */
  int wanted_count, rank_count;
  int64_t chunk_bytes;
  int batch_size; /* the most chunks that a rank reads or receives from in one batch */
} read_request;

typedef struct read_plan read_plan;

read_plan *read_plan_new(arena *a, const read_request *request);
/* The next batch, in `a`; an empty one at the end. A reader's chunks come in the order of its shards' bytes.
 */
read_batch read_plan_next(read_plan *plan, arena *a);

#endif
