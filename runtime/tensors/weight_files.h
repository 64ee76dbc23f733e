/* Weights as they are published: one safetensors file, or Hugging Face's several with their index. */
#ifndef RUNTIME_TENSORS_WEIGHT_FILES_H
#define RUNTIME_TENSORS_WEIGHT_FILES_H

#include "runtime/tensors/stored.h"

/* `path` is a safetensors file, an index (*.json), or a folder that holds one of either. */
const tensor_set *weight_files_open(arena *a, const char *path);

#endif
