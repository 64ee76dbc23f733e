/* A file of tokens: a .npy array of integers, or any other file as its bytes. */
#ifndef RUNTIME_DATA_TOKEN_FILE_H
#define RUNTIME_DATA_TOKEN_FILE_H

#include "runtime/tensors/stored.h"

/* The tokens along one axis, in row-major order. */
const stored_tensor *token_file_open(arena *a, const char *path);

#endif
