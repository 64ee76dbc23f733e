/* Kernels in which each element of the result stands alone. */
#ifndef RUNTIME_CUDA_KERNELS_ELEMENTWISE_H
#define RUNTIME_CUDA_KERNELS_ELEMENTWISE_H

#include "runtime/cuda/kernels/kernel.h"
#include "runtime/device/philox.h"

typedef enum binary_function { BINARY_ADD, BINARY_SUB, BINARY_MUL, BINARY_DIV } binary_function;

typedef struct binary_settings {
  binary_function function;
  dtype kind;
  walk operands;
} binary_settings;

/* a, b, y */
KERNEL_SIGNATURE(binary_kernel, binary_settings);

/* The same for floats whose packs each lie within one run of the last axis. */
KERNEL_SIGNATURE(binary_packs_kernel, binary_settings);

typedef struct count_settings {
  int64_t count;
} count_settings;

/* x, y, each of f32 or bf16 */
KERNEL_SIGNATURE(convert_kernel, count_settings);
/* dy, gate, up, dgate, dup */
KERNEL_SIGNATURE(swiglu_grad_kernel, count_settings);

typedef struct rotary_settings {
  int64_t rows, table_rows, heads, depth, turned;
  int64_t packs; /* in half of a head's turned part, or in the rest if that is longer */
  bool transposed;
} rotary_settings;

/* x, cos, sin, y */
KERNEL_SIGNATURE(rotary_kernel, rotary_settings);

typedef struct cast_settings {
  dtype from, to;
  int64_t count;
} cast_settings;

/* x, y */
KERNEL_SIGNATURE(cast_kernel, cast_settings);

typedef struct dropout_settings {
  int64_t count;
  dropout_rule rule;
  random_stream stream;
} dropout_settings;

/* x, y */
KERNEL_SIGNATURE(dropout_kernel, dropout_settings);

#endif
