/* Writes the files of a checkpoint, straight into the folder that is not yet published. */
#ifndef RUNTIME_CHECKPOINT_SHARD_WRITER_H
#define RUNTIME_CHECKPOINT_SHARD_WRITER_H

#include "ir/base/file.h"
#include "runtime/checkpoint/index.h"

/* Makes the file, with its header. */
void shard_file_create(arena *a, const char *folder, const shard_file *file);
/* Opens it for output_write at its end, until `a` is freed. */
output_file *shard_file_append(arena *a, const char *folder, const shard_file *file);
/* Has the disk start on what has been written, so that it works while the rest is made. */
void start_writing_back(const output_file *file);

#endif
