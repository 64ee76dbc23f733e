/* Kernels that move elements of any type without reading them. `size` is an element's bytes: 1, 2, 4 or 8;
 * or, in a copy, 16. */
#ifndef RUNTIME_CUDA_KERNELS_MOVEMENT_H
#define RUNTIME_CUDA_KERNELS_MOVEMENT_H

#include "runtime/cuda/kernels/kernel.h"

typedef struct fill_settings {
  int size;
  int64_t count;
  uint64_t bits;
} fill_settings;

/* y */
KERNEL_SIGNATURE(fill_kernel, fill_settings);

typedef struct copy_settings {
  int size;
  int64_t from, to; /* where the walk starts in each buffer */
  walk path;
} copy_settings;

/* x, y */
KERNEL_SIGNATURE(copy_kernel, copy_settings);

/* A stack of matrices, whose rows are dense in x and whose columns are dense in y. */
typedef struct transpose_settings {
  int size;
  int64_t rows, columns, row_stride_in_x, column_stride_in_y;
  walk stack;
} transpose_settings;

/* x, y. A block takes a square of WARP by WARP elements. */
KERNEL_SIGNATURE(transpose_kernel, transpose_settings);

/* The distances from one row to the next are in elements. */
typedef struct respace_settings {
  int64_t rows, width, from_pitch, to_pitch;
} respace_settings;

/* x, y: copies the rows of a matrix of reals. */
KERNEL_SIGNATURE(respace_kernel, respace_settings);

#endif
