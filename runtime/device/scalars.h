/* Single elements of the types that can be computed. */
#ifndef RUNTIME_DEVICE_SCALARS_H
#define RUNTIME_DEVICE_SCALARS_H

#include <stdbool.h>
#include <stdint.h>

#include "ir/dtype.h"

/* Compiled as C for the CPU, and as CUDA. */
#ifdef __CUDACC__
#define PORTABLE_FUNCTION static __device__ inline
#else
#define PORTABLE_FUNCTION static inline
#endif

PORTABLE_FUNCTION int64_t load_integer(const void *buffer, dtype element, int64_t i) {
  switch (element) {
    case DTYPE_BOOL: return ((const uint8_t *)buffer)[i] != 0;
    case DTYPE_U8: return ((const uint8_t *)buffer)[i];
    case DTYPE_I8: return ((const int8_t *)buffer)[i];
    case DTYPE_I32: return ((const int32_t *)buffer)[i];
    default: return ((const int64_t *)buffer)[i];
  }
}

/* An integer type keeps the low bits; bool keeps whether any is set; f32 rounds. */
PORTABLE_FUNCTION void store_integer(void *buffer, dtype element, int64_t i, int64_t integer) {
  switch (element) {
    case DTYPE_BOOL: ((uint8_t *)buffer)[i] = integer != 0; break;
    case DTYPE_U8:
    case DTYPE_I8: ((uint8_t *)buffer)[i] = (uint8_t)integer; break;
    case DTYPE_I32: ((uint32_t *)buffer)[i] = (uint32_t)integer; break;
    case DTYPE_F32: ((float *)buffer)[i] = (float)integer; break;
    default: ((int64_t *)buffer)[i] = integer;
  }
}

PORTABLE_FUNCTION double load_number(const void *buffer, dtype element, int64_t i) {
  if (element == DTYPE_F64) return ((const double *)buffer)[i];
  return element == DTYPE_F32 ? ((const float *)buffer)[i] : (double)load_integer(buffer, element, i);
}

#endif
