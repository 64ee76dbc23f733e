/* Reads a shard from its first byte to its last, and checks it on the way. */
#ifndef RUNTIME_CHECKPOINT_SHARD_READER_H
#define RUNTIME_CHECKPOINT_SHARD_READER_H

#include "runtime/checkpoint/index.h"
#include "runtime/tensors/checksum.h"
#include "runtime/tensors/stored.h"

typedef struct shard_reader {
  ps_context *context;
  const sharded_tensor *tensor;
  const shard *shard;
  const byte_source *file;
  checksum *sum;
  int64_t done; /* elements */
} shard_reader;

/* Its file is open until `a` is freed. */
shard_reader shard_reader_open(arena *a, const checkpoint *c, const sharded_tensor *t, const shard *s);
/* The next `count` elements. The call that reads the last fails if the checksum differs. */
void shard_read(shard_reader *reader, void *out, int64_t count);

#endif
