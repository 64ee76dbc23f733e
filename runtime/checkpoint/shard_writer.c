#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sync_file_range */
#include "runtime/checkpoint/shard_writer.h"

#include <fcntl.h>

#include "runtime/tensors/folder.h"

static output_file *open_file(arena *a, const char *folder, const shard_file *listed, int flags) {
  output_file *file = arena_alloc(a, 1, sizeof *file);
  *file = (output_file){.arena = a, .path = path_join(a, folder, listed->name)};
  file->descriptor = keep_open(a, open(file->path, O_WRONLY | O_CLOEXEC | flags, 0666));
  if (file->descriptor < 0) fail_for_file(a->context, "write", file->path);
  return file;
}

void shard_file_create(arena *a, const char *folder, const shard_file *file) {
  arena *scratch = arena_new(a);
  output_write(open_file(scratch, folder, file, O_CREAT | O_EXCL), file->header, (size_t)file->header_bytes);
  arena_free(scratch);
}

output_file *shard_file_append(arena *a, const char *folder, const shard_file *file) {
  return open_file(a, folder, file, O_APPEND);
}

void start_writing_back(const output_file *file) {
  sync_file_range(file->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE); /* a hint: the final sync finds any fault */
}
