/* Element-wise kernels that imported models need. */
#ifndef RUNTIME_CUDA_KERNELS_FORMULAS_H
#define RUNTIME_CUDA_KERNELS_FORMULAS_H

#include "runtime/cuda/kernels/kernel.h"
#include "runtime/device/formulas.h"

typedef struct formula_settings {
  formula function;
  float exponent;
  int64_t count;
} formula_settings;

/* x, y */
KERNEL_SIGNATURE(formula_kernel, formula_settings);

typedef struct compare_settings {
  element kind;
  unsigned outcomes;
  walk operands;
} compare_settings;

/* a, b, y */
KERNEL_SIGNATURE(compare_kernel, compare_settings);

typedef struct masked_fill_settings {
  float filling;
  walk operands;
} masked_fill_settings;

/* x, mask, y */
KERNEL_SIGNATURE(masked_fill_kernel, masked_fill_settings);

#endif
