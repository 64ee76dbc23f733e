/* Finding NaNs and infinities in host memory. */
#ifndef RUNTIME_TENSORS_FINITE_H
#define RUNTIME_TENSORS_FINITE_H

#include "ir/type.h"

/* 0 for a type that is not a float. */
int64_t count_not_finite(const void *elements, int64_t bytes, dtype element);

#endif
