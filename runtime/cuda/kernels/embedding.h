/* Looking rows up in a table, and the table's gradient. */
#ifndef RUNTIME_CUDA_KERNELS_EMBEDDING_H
#define RUNTIME_CUDA_KERNELS_EMBEDDING_H

#include "runtime/cuda/kernels/kernel.h"

enum { EMBEDDING_STRIP = 4 * WARP };

typedef struct embedding_settings {
  int64_t lookups, rows, width;
  int64_t first, limit; /* as in a table_geometry */
  dtype ids;
  int check;
  int owners; /* of the gradient's rows; a power of two */
} embedding_settings;

/* table, ids, y. A block takes an id. */
KERNEL_SIGNATURE(embedding_kernel, embedding_settings);
/* dy, ids, dtable, which it adds to. A block is one warp, and takes EMBEDDING_STRIP columns of one owner's
 * rows. */
KERNEL_SIGNATURE(embedding_grad_kernel, embedding_settings);

#endif
