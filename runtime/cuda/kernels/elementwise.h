/* Kernels in which each element of the result stands alone. */
#ifndef RUNTIME_CUDA_KERNELS_ELEMENTWISE_H
#define RUNTIME_CUDA_KERNELS_ELEMENTWISE_H

#include "runtime/cuda/kernels/kernel.h"
#include "runtime/device/philox.h"

typedef enum binary_function { BINARY_ADD, BINARY_SUB, BINARY_MUL, BINARY_DIV } binary_function;

typedef struct binary_settings {
  binary_function function;
  element kind;
  walk operands;
} binary_settings;

/* a, b, y */
KERNEL_SIGNATURE(binary_kernel, binary_settings);

typedef struct cast_settings {
  element from, to;
  int64_t count;
} cast_settings;

/* x, y */
KERNEL_SIGNATURE(cast_kernel, cast_settings);

typedef struct dropout_settings {
  int64_t count;
  dropout_rule rule;
  random_stream stream;
} dropout_settings;

/* x, y. A thread takes four elements, which one block of the stream covers. */
KERNEL_SIGNATURE(dropout_kernel, dropout_settings);

#endif
