/* The portable kernels, with a thread for each item, or each pack of a formula's. */
#ifndef RUNTIME_CUDA_KERNELS_PORTABLE_H
#define RUNTIME_CUDA_KERNELS_PORTABLE_H

#include "runtime/cuda/kernels/kernel.h"
#include "runtime/device/descriptor.h"

/* the op's arguments and result */
KERNEL_SIGNATURE(formula_kernel, descriptor);
KERNEL_SIGNATURE(portable_kernel, descriptor);

typedef struct place_check {
  dtype held;
  int check;
  int64_t count, limit;
} place_check;

/* x, places */
KERNEL_SIGNATURE(check_places_kernel, place_check);

#endif
