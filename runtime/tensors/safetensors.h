/* The safetensors format: an 8-byte length, a JSON header of that length, then the tensors with no gaps. */
#ifndef RUNTIME_TENSORS_SAFETENSORS_H
#define RUNTIME_TENSORS_SAFETENSORS_H

#include "runtime/tensors/stored.h"

/* Checks the whole header against the file, and reads no tensor. */
tensor_set *safetensors_read(arena *a, const byte_source *file);

typedef struct safetensors_entry {
  const char *name;
  type type;
  int64_t start; /* of its bytes in the file; set by safetensors_lay_out */
} safetensors_entry;

typedef struct safetensors_layout {
  const char *header; /* what comes before the first tensor */
  int64_t header_bytes, file_bytes;
} safetensors_layout;

/* For a file that holds these tensors in this order. */
safetensors_layout safetensors_lay_out(arena *a, safetensors_entry *entries, int count);

#endif
