/* The once-a-step kernels. ir/op_table.h gives each op's buffers and meaning. */
#ifndef RUNTIME_CUDA_KERNELS_TRAINING_H
#define RUNTIME_CUDA_KERNELS_TRAINING_H

#include "runtime/cuda/kernels/kernel.h"

typedef struct tally_settings {
  dtype total, count;
} tally_settings;

/* total, count, tally. One thread. */
KERNEL_SIGNATURE(tally_kernel, tally_settings);

typedef struct gradient_scale_settings {
  bool clips;
  double clip_norm;
  int64_t squares;
} gradient_scale_settings;

/* tally, [squares,] scale. One thread, since the table gives the order of the sum. */
KERNEL_SIGNATURE(gradient_scale_kernel, gradient_scale_settings);

typedef struct sgd_settings {
  int64_t count;
  float momentum, weight_decay;
  bool has_velocity;
} sgd_settings;

/* w, gradient, scale, rate[, velocity] */
KERNEL_SIGNATURE(sgd_kernel, sgd_settings);

/* As many as fit in a launch's 4 KiB of arguments. */
enum { MOST_UPDATES = 64 };

typedef struct adamw_tensor {
  void *w, *gradient, *mean, *variance;
  int64_t count;
  double weight_decay;
} adamw_tensor;

typedef struct adamw_settings {
  double beta1, beta2, eps;
  double mean_correction, root_variance_correction; /* 1 - beta1^step, and sqrt(1 - beta2^step) */
  int64_t tensor_count;
  adamw_tensor tensors[MOST_UPDATES];
} adamw_settings;

/* The first tensor's w, gradient, scale and rate; the last two serve all. */
KERNEL_SIGNATURE(adamw_kernel, adamw_settings);

#endif
