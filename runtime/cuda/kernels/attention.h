/* Attention, a tile of scores at a time, so that the whole score matrix is never held. A block of BLOCK
 * threads takes one head's ATTENTION_TILE rows and ATTENTION_TILE columns of the result. */
#ifndef RUNTIME_CUDA_KERNELS_ATTENTION_H
#define RUNTIME_CUDA_KERNELS_ATTENTION_H

#include "runtime/cuda/kernels/kernel.h"

enum { ATTENTION_TILE = 64 };

typedef struct attention_settings {
  int64_t batch, heads, queries, keys, depth; /* depth is one head's width */
  float scale;
  bool causal;
} attention_settings;

/* A query's weights are exp(score - peak) * share; `expected` is their product with their gradients. */
typedef struct query_summary {
  float peak, share, expected;
} query_summary;

/* q, k, v, y */
KERNEL_SIGNATURE(attention_kernel, attention_settings);

/* dy, q, k, v, dq, dk, dv. The first leaves a query_summary for each head's queries in the workspace, and has
 * no columns to share out. */
KERNEL_SIGNATURE(attention_summary_kernel, attention_settings);
KERNEL_SIGNATURE(attention_query_grad_kernel, attention_settings);
KERNEL_SIGNATURE(attention_key_value_grad_kernel, attention_settings);

#endif
