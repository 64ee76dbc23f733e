/* Matrix products by cuBLASLt, whose algorithm is chosen once for each form. */
#ifndef RUNTIME_CUDA_BLAS_H
#define RUNTIME_CUDA_BLAS_H

#include "runtime/cuda/cuda_device.h"

/* cuBLAS picks its algorithms by the room that it has, so that is fixed, at what it asks on Hopper. */
enum { BLAS_WORKSPACE_BYTES = 32 << 20, BLAS_ALIGNMENT = 256 };

/* c = a b, for each of `count` row-major matrices. Those of a and b are their `step` of elements apart. */
typedef struct product_form {
  int64_t rows, inner, columns, count, a_step, b_step;
  int64_t alignment;  /* in bytes, of each buffer that it is given */
  int64_t pitches[3]; /* of a, b and c: the elements from one stored row to the next */
  dtype factors, result;
  bool transpose_a, transpose_b, adds_bias; /* which has the result's type */
} product_form;

typedef struct blas_product blas_product;

void open_blas(cuda_device *d);
/* As "13.0.2". */
const char *blas_version(cuda_device *d);
/* NULL where cuBLAS has no algorithm for it. */
const blas_product *find_blas_product(cuda_device *d, product_form form);
/* `buffers` are a, b, c and any bias. Returns NULL, or what went wrong. */
const char *run_blas_product(const cuda_device *d, const blas_product *p, void *const *buffers,
                             bool accumulate);

/* cuBLAS loads a kernel at its first use, and then waits for all streams: for ever, if one holds a receive
 * whose sender is waiting for us. So each product runs once before any message, in a room of these bytes. */
int64_t blas_warming_bytes(const cuda_device *d);
void warm_up_blas(cuda_device *d, char *room);

#endif
