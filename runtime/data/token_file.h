/* A file of token ids: a .npy array, llm.c's shard, Megatron's .bin beside its .idx, or ids with no header.
 */
#ifndef RUNTIME_DATA_TOKEN_FILE_H
#define RUNTIME_DATA_TOKEN_FILE_H

#include "runtime/tensors/stored.h"

/* The tokens along one axis. `token_type` is "u16", "u32", "bytes", or NULL for a file that says it or is
 * text. */
const stored_tensor *token_file_open(arena *a, const char *path, const char *token_type);
/* Where Megatron's index of this file would be; NULL unless the path ends in .bin. */
const char *token_index_path(arena *a, const char *path);

#endif
