/* What a checkpoint holds, and where. docs/checkpoints.md describes the same as JSON. */
#ifndef RUNTIME_CHECKPOINT_INDEX_H
#define RUNTIME_CHECKPOINT_INDEX_H

#include "runtime/data/data_position.h"

enum { CHECKPOINT_VERSION = 1, MAX_SHARDS = 1 << 14 /* of one tensor */ };
#define CHECKPOINT_FORMAT "pipesplit-checkpoint"
#define INDEX_NAME "index.json"
#define PROGRAM_NAME "program.pir"

typedef struct shard {
  int file;
  box part;
  uint64_t checksum;
  int64_t start; /* of its bytes in the file */
} shard;

typedef struct sharded_tensor {
  const char *name;
  type whole;
  bool is_state; /* the optimizer's; else a parameter */
  shard *shards; /* they cover each element once, and no two are in one file */
  int shard_count;
} sharded_tensor;

typedef struct shard_file {
  const char *name;
  int64_t bytes;
  /* Only in a checkpoint that is to be written. The shards follow the header in the order of their tensors.
   */
  int writer, shard_count;
  const char *header;
  int64_t header_bytes;
} shard_file;

typedef struct checkpoint {
  const char *folder; /* where it was read from */
  int64_t step;
  uint64_t seed;
  data_position *positions;
  int position_count;
  sharded_tensor *tensors;
  int tensor_count;
  name_map by_name;
  shard_file *files;
  int file_count;
} checkpoint;

/* Checks the index, and each file's size and header against it. It reads no tensor. */
const checkpoint *checkpoint_read(arena *a, const char *folder);
/* NULL where there is none. */
const sharded_tensor *checkpoint_tensor(const checkpoint *c, const char *name);
/* Fails unless it has the plan's parameters; and, to resume, its optimizer state and nothing else. */
void checkpoint_check_fits(arena *a, const checkpoint *c, const catalog *wanted, bool to_resume);

/* The checkpoint that `rank_count` ranks write: each its primary holdings, into a file of its own. Its step,
 * seed, positions and checksums are left to be set. */
checkpoint *checkpoint_lay_out(arena *a, const catalog *held, int rank_count);
/* Of all in the index that the files' headers cannot confirm. Order and spacing do not count. */
uint64_t checkpoint_checksum(arena *a, const checkpoint *c);
/* Of the positions' sources, which an index need not have. */
uint64_t sources_checksum(arena *a, const checkpoint *c);
/* The text of the whole program that the plan was compiled from, or NULL. */
const source *program_to_keep(arena *a, const ps_plan *plan);
/* Writes the index, and `program` unless that is NULL, into `folder`. */
void checkpoint_write_index(arena *a, const checkpoint *c, const source *program, const char *folder);

#endif
