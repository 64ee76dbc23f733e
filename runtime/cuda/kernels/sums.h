/* Sums over any axes. Floats are summed in double precision.
 *
 * Each sum's terms are cut into `slices`, so that a few long sums still fill the GPU. With more than one, the
 * slices' totals go to the workspace, and sum_slices_kernel adds them in order. */
#ifndef RUNTIME_CUDA_KERNELS_SUMS_H
#define RUNTIME_CUDA_KERNELS_SUMS_H

#include "runtime/cuda/kernels/kernel.h"

typedef enum sum_term {
  TERM_PLAIN,      /* buffers x, y */
  TERM_SQUARE,     /* buffers x, y */
  TERM_NORMALIZED, /* buffers dy, y, x: dy times x normalized by the row_moments that open the workspace */
} sum_term;

typedef struct sum_settings {
  sum_term term;
  dtype from, to;
  walk sums, terms; /* through x, by their first strides */
  int64_t slices, slice_length;
  int64_t totals_offset; /* in the workspace, in bytes */
  double divisor;
} sum_settings;

/* For terms that are neighbours in memory: a block takes one slice of one sum. */
KERNEL_SIGNATURE(sum_along_kernel, sum_settings);
/* For sums that are neighbours: a block takes one slice of WARP sums. */
KERNEL_SIGNATURE(sum_across_kernel, sum_settings);
/* The same for the columns of a matrix of reals, with a pack of sums for each lane. */
KERNEL_SIGNATURE(sum_columns_kernel, sum_settings);
KERNEL_SIGNATURE(sum_slices_kernel, sum_settings);

#endif
