/* Tensors that an embedder holds in memory. */
#ifndef RUNTIME_TENSORS_MEMORY_TENSORS_H
#define RUNTIME_TENSORS_MEMORY_TENSORS_H

#include "pipesplit/run.h"
#include "runtime/tensors/stored.h"

/* It borrows their data. `name` stands where messages would name a file. */
tensor_set *memory_tensors_open(arena *a, const char *name, const ps_named_tensor *tensors, size_t count);
ps_named_tensor memory_tensor_of(const char *name, const type *t, const void *data);

#endif
