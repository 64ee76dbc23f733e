/* OpenBLAS, for the portable path: it has tuned products for processors that we have none for. It is loaded
 * when a device opens, and held to one thread. */
#ifndef RUNTIME_CPU_BLAS_H
#define RUNTIME_CPU_BLAS_H

#include "ir/base/arena.h"
#include "runtime/cpu/routines.h"

typedef struct blas blas;

const blas *blas_open(arena *a);
/* Its build, and the core that it chose for this processor. */
const char *blas_description(const blas *library);
/* Sizes and strides must be from 1 to INT_MAX. Several threads may call it at once. */
void blas_multiply(const blas *library, const product *p);

#endif
