/* How a kernel is called. Each takes its buffers and one struct of settings, on a grid and blocks of one
 * dimension. The headers in this folder declare them for the C that launches them and the CUDA that defines
 * them; the first line of each comment lists the buffers. */
#ifndef RUNTIME_CUDA_KERNELS_KERNEL_H
#define RUNTIME_CUDA_KERNELS_KERNEL_H

#include <stdbool.h>
#include <stdint.h>

#include "ir/base/limits.h"
#include "ir/dtype.h"

enum { WARP = 32, BLOCK = 256, MAX_BUFFERS = 12 };
/* Elements that a thread moves at once, in loads of 128 bits. */
enum { PACK = 8 };

/* The first index that a kernel found out of range. The host reads it whenever it waits for the device. */
typedef struct index_fault {
  int check; /* which of the device's checks failed, from 1; or 0 */
  int64_t index;
} index_fault;

typedef struct kernel_buffers {
  void *data[MAX_BUFFERS];
  void *workspace;   /* keeps its contents from one launch of an op to its next launch */
  const void *table; /* of constants that are too many for the settings */
  index_fault *fault;
  unsigned halves; /* which of the buffers hold bf16, as bits */
  bool accumulate;
} kernel_buffers;

/* A row-major count through `dims`, which moves through two buffers by their own strides, in elements. */
typedef struct walk {
  int rank;
  int64_t count, dims[MAX_RANK], strides[2][MAX_RANK];
} walk;

#if defined(__CUDACC__)
#define KERNEL_SIGNATURE(name, settings)                 \
  extern "C" __global__ void __launch_bounds__(BLOCK, 1) \
      name(const __grid_constant__ kernel_buffers b, const __grid_constant__ settings s)
#elif defined(__cplusplus)
#define KERNEL_SIGNATURE(name, settings) extern "C" void name(const kernel_buffers b, const settings s)
#else
#define KERNEL_SIGNATURE(name, settings) void name(kernel_buffers b, settings s)
#endif

/* Opens a kernel's definition, in which the buffers are `b` and the settings `s`. A build may wrap it. */
#ifndef KERNEL
#define KERNEL KERNEL_SIGNATURE
#endif

#endif
