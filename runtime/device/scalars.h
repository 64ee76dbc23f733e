/* Single elements of the types that can be computed. */
#ifndef RUNTIME_DEVICE_SCALARS_H
#define RUNTIME_DEVICE_SCALARS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "ir/dtype.h"

/* Compiled as C for the CPU, and as CUDA. */
#ifdef __CUDACC__
#define PORTABLE_FUNCTION static __device__ inline
#else
#define PORTABLE_FUNCTION static inline
#endif

PORTABLE_FUNCTION bool is_computed_real(dtype element) {
  return element == DTYPE_F32 || element == DTYPE_BF16;
}

PORTABLE_FUNCTION float float_of_bf16(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

#define LARGEST_BF16_BITS 0x7f7f0000U

/* To the nearest, and of two to the even one. But a finite number stays finite, since masks use the least. */
PORTABLE_FUNCTION uint16_t bf16_of_float(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  uint32_t size = bits & 0x7fffffffU;
  if (size > LARGEST_BF16_BITS) return (uint16_t)(bits >> 16 | (size > 0x7f800000U ? 0x40 : 0));
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* A buffer of f32 or of bf16. Kernels compute in f32, whichever they load and store. */
typedef struct reals {
  void *data;
  bool is_half;
} reals;

PORTABLE_FUNCTION reals reals_of(const void *data, dtype element) {
  reals r = {(void *)data, element == DTYPE_BF16};
  return r;
}

PORTABLE_FUNCTION reals reals_from(reals r, int64_t i) {
  r.data = (char *)r.data + i * (r.is_half ? 2 : 4);
  return r;
}

PORTABLE_FUNCTION float real_at(reals r, int64_t i) {
  return r.is_half ? float_of_bf16(((const uint16_t *)r.data)[i]) : ((const float *)r.data)[i];
}

PORTABLE_FUNCTION void set_real(reals r, int64_t i, float number) {
  if (r.is_half)
    ((uint16_t *)r.data)[i] = bf16_of_float(number);
  else
    ((float *)r.data)[i] = number;
}

PORTABLE_FUNCTION int64_t load_integer(const void *buffer, dtype element, int64_t i) {
  switch (element) {
    case DTYPE_BOOL: return ((const uint8_t *)buffer)[i] != 0;
    case DTYPE_U8: return ((const uint8_t *)buffer)[i];
    case DTYPE_I8: return ((const int8_t *)buffer)[i];
    case DTYPE_I32: return ((const int32_t *)buffer)[i];
    default: return ((const int64_t *)buffer)[i];
  }
}

/* An integer type keeps the low bits; bool keeps whether any is set; floats round. */
PORTABLE_FUNCTION void store_integer(void *buffer, dtype element, int64_t i, int64_t integer) {
  switch (element) {
    case DTYPE_BOOL: ((uint8_t *)buffer)[i] = integer != 0; break;
    case DTYPE_U8:
    case DTYPE_I8: ((uint8_t *)buffer)[i] = (uint8_t)integer; break;
    case DTYPE_I32: ((uint32_t *)buffer)[i] = (uint32_t)integer; break;
    case DTYPE_BF16:
    case DTYPE_F32: set_real(reals_of(buffer, element), i, (float)integer); break;
    default: ((int64_t *)buffer)[i] = integer;
  }
}

PORTABLE_FUNCTION double load_number(const void *buffer, dtype element, int64_t i) {
  if (element == DTYPE_F64) return ((const double *)buffer)[i];
  return is_computed_real(element) ? real_at(reals_of(buffer, element), i)
                                   : (double)load_integer(buffer, element, i);
}

#endif
