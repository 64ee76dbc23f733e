/* Attention, a tile of scores at a time, so that the whole score matrix is never held. A block takes one
 * head's ATTENTION_TILE rows and ATTENTION_TILE columns of the result. The buffers are the op's. */
#ifndef RUNTIME_CUDA_KERNELS_ATTENTION_H
#define RUNTIME_CUDA_KERNELS_ATTENTION_H

#include "runtime/cuda/kernels/kernel.h"
#include "runtime/device/attention.h"

enum { ATTENTION_TILE = 64, ATTENTION_THREADS = 4 * WARP };

/* A query's weights are exp(score - peak) * share; `expected` is their product with their gradients. */
typedef struct query_summary {
  float peak, share, expected;
} query_summary;

KERNEL_SIGNATURE(attention_kernel, attention_shape);
/* The first leaves a query_summary for each head's queries in the workspace, for the others. It and the
 * second have no columns to share out, and the last goes by the heads of keys. */
KERNEL_SIGNATURE(attention_summary_kernel, attention_shape);
KERNEL_SIGNATURE(attention_bias_grad_kernel, attention_shape);
KERNEL_SIGNATURE(attention_query_grad_kernel, attention_shape);
KERNEL_SIGNATURE(attention_key_value_grad_kernel, attention_shape);

#endif
