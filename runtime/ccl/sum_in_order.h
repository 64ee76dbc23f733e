/* The kernel of ordered_sums.c. */
#ifndef RUNTIME_CCL_SUM_IN_ORDER_H
#define RUNTIME_CCL_SUM_IN_ORDER_H

#include "runtime/cuda/kernels/kernel.h"

enum { MOST_PIECES = 64 };

/* The term of each other rank r is in the workspace, `place + r * stride` bytes in. */
typedef struct summed_piece {
  void *own, *result;
  int64_t count, place, stride;
  dtype element;
} summed_piece;

typedef struct sum_in_order_settings {
  int rank, size, piece_count;
  summed_piece pieces[MOST_PIECES];
} sum_in_order_settings;

/* No buffers. As reduce_buffers on the host: first rank to last, and bf16 rounded once. */
KERNEL_SIGNATURE(sum_in_order_kernel, sum_in_order_settings);

#endif
