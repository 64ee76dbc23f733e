/* Whole text files in (file.c), and files out that appear whole or not at all (output_file.c). */
#ifndef IR_BASE_FILE_H
#define IR_BASE_FILE_H

#include "ir/base/context.h"

/* Both close the descriptor when `a` is freed. The first passes a negative one on; the second fails. */
int keep_open(arena *a, int descriptor);
int open_to_read(arena *a, const char *path);

/* Copies text into the arena, NUL-terminated. It drops a byte-order mark, converts UTF-16 that has one,
 * turns lone CRs into LFs, and refuses NULs and texts past MAX_TEXT_BYTES. */
const source *source_from_bytes(arena *a, const char *name, const char *bytes, size_t length);
const source *source_read(arena *a, const char *path);

/* Written with no name, or else a temporary one, until output_commit, and removed if the arena is freed
 * before that. A path that names a device, a pipe or one of the process's descriptors is written directly. */
typedef struct output_file {
  arena *arena;
  const char *path, *final_path, *temporary_path;
  const char *link_source; /* in /proc, while the file has no name */
  int descriptor;
  /* If set, a failed write is a warning: the file is given up, and it is output_commit that fails. */
  bool may_be_lost;
  int loss; /* the errno of that write */
} output_file;

output_file *output_open(arena *a, const char *path);
void output_write(output_file *file, const void *bytes, size_t length);
/* False for a file that can only be added to. */
bool output_can_seek(const output_file *file);
void output_seek(output_file *file, int64_t offset);
void output_commit(output_file *file);

/* Fails with PS_ERROR_IO and errno's text: "cannot <verb> <path>: <cause>". */
noreturn void fail_for_file(ps_context *context, const char *verb, const char *path);

#endif
