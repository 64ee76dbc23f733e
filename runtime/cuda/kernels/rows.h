/* Kernels that reduce a row and then use the result along it. A block takes a row, unless said otherwise. */
#ifndef RUNTIME_CUDA_KERNELS_ROWS_H
#define RUNTIME_CUDA_KERNELS_ROWS_H

#include "runtime/cuda/kernels/kernel.h"

/* A row's elements lie `stride` apart. Where that is not 1, rows are neighbours, and a thread takes a row. */
typedef struct softmax_settings {
  int64_t rows, width, stride;
} softmax_settings;

/* x, y */
KERNEL_SIGNATURE(softmax_kernel, softmax_settings);
/* dy, y, dx */
KERNEL_SIGNATURE(softmax_grad_kernel, softmax_settings);

typedef struct norm_settings {
  int64_t rows, width;
  float eps;
  bool centered; /* layer_norm; else rms_norm, which has no bias */
} norm_settings;

/* A row is normalized as (x - mean) * scale. */
typedef struct row_moments {
  float mean, scale;
} row_moments;

/* x, w, [bias,] y */
KERNEL_SIGNATURE(norm_kernel, norm_settings);
/* dy, x, w, dx */
KERNEL_SIGNATURE(norm_grad_kernel, norm_settings);
/* dy, x. Leaves the row_moments of x in the workspace. */
KERNEL_SIGNATURE(moments_kernel, norm_settings);

typedef struct loss_settings {
  int64_t rows, classes, size, ignore_index; /* the logits have `classes` of the `size` */
  bool by_terms;                             /* of class_terms, whose first class follows the labels */
  dtype labels, count;
  int check;
} loss_settings;

/* logits, labels[, first, terms]. Without those, it leaves each row's loss in the workspace, as a float. */
KERNEL_SIGNATURE(row_losses_kernel, loss_settings);
/* logits, labels, total, count. One block sums those losses. */
KERNEL_SIGNATURE(total_loss_kernel, loss_settings);
/* dtotal or dterms, logits, labels, [first,] dlogits */
KERNEL_SIGNATURE(loss_grad_kernel, loss_settings);

#endif
