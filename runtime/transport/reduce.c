#include "runtime/transport/reduce.h"

#include <math.h>
#include <string.h>

/* Elements are widened a block at a time to one of three types, which have the arithmetic. Whole blocks are
 * combined, so that the loops have a fixed length and are vectorised. */
enum { BLOCK = 256 };

typedef union block {
  float floats[BLOCK];
  double doubles[BLOCK];
  int64_t integers[BLOCK];
} block;

static float float_of_bits(uint32_t bits) {
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static float float_of_f16(uint16_t half) {
  int exponent = half >> 10 & 31, fraction = half & 1023;
  float size = exponent ? ldexpf((float)(fraction + 1024), exponent - 25) : ldexpf((float)fraction, -24);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return half >> 15 ? -size : size;
}

static uint16_t f16_of_float(float number) {
  int sign = signbit(number) ? 0x8000 : 0;
  float size = fabsf(number);
  if (isnan(number)) return 0x7e00;
  if (size >= 65520) return (uint16_t)(sign | 0x7c00);
  int exponent = size < 0x1p-14F ? -14 : ilogbf(size);
  /* The leading 1, and a fraction that rounds up to 2, both carry into the exponent's field. */
  return (uint16_t)(sign | (((exponent + 14) << 10) + (int)rintf(ldexpf(size, 10 - exponent))));
}

static uint16_t nearest_bf16(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return isnan(number) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static void widen(block *to, const void *from, int count, dtype element) {
  if (element == DTYPE_F32 || element == DTYPE_F64 || element == DTYPE_I64) {
    memcpy(to, from, (size_t)count * (size_t)dtype_size(element));
    return;
  }
  for (int i = 0; i < count; i++) {
    switch (element) {
      case DTYPE_BOOL: to->integers[i] = ((const uint8_t *)from)[i] != 0; break;
      case DTYPE_U8: to->integers[i] = ((const uint8_t *)from)[i]; break;
      case DTYPE_I8: to->integers[i] = (int64_t)((const int8_t *)from)[i]; break;
      case DTYPE_I32: to->integers[i] = ((const int32_t *)from)[i]; break;
      case DTYPE_F16: to->floats[i] = float_of_f16(((const uint16_t *)from)[i]); break;
      default: to->floats[i] = float_of_bits((uint32_t)((const uint16_t *)from)[i] << 16);
    }
  }
}

static void narrow(void *to, const block *from, int count, dtype element) {
  if (element == DTYPE_F32 || element == DTYPE_F64 || element == DTYPE_I64) {
    memcpy(to, from, (size_t)count * (size_t)dtype_size(element));
    return;
  }
  for (int i = 0; i < count; i++) {
    switch (element) {
      case DTYPE_BOOL: ((uint8_t *)to)[i] = from->integers[i] != 0; break;
      case DTYPE_I32: ((uint32_t *)to)[i] = (uint32_t)from->integers[i]; break;
      case DTYPE_F16: ((uint16_t *)to)[i] = f16_of_float(from->floats[i]); break;
      case DTYPE_BF16: ((uint16_t *)to)[i] = nearest_bf16(from->floats[i]); break;
      default: ((uint8_t *)to)[i] = (uint8_t)from->integers[i];
    }
  }
}

static bool replaces(double kept, double offered, ps_reduction reduction) {
  return isnan(offered) || (reduction == PS_MAX ? offered > kept : offered < kept);
}

static void combine_floats(float *restrict a, const float *restrict b, ps_reduction reduction) {
  if (reduction == PS_SUM)
    for (int i = 0; i < BLOCK; i++) a[i] += b[i];
  else if (reduction == PS_PRODUCT)
    for (int i = 0; i < BLOCK; i++) a[i] *= b[i];
  else
    for (int i = 0; i < BLOCK; i++) a[i] = replaces(a[i], b[i], reduction) ? b[i] : a[i];
}

static void combine_doubles(double *restrict a, const double *restrict b, ps_reduction reduction) {
  for (int i = 0; i < BLOCK; i++) {
    if (reduction == PS_SUM || reduction == PS_PRODUCT)
      a[i] = reduction == PS_SUM ? a[i] + b[i] : a[i] * b[i];
    else if (replaces(a[i], b[i], reduction))
      a[i] = b[i];
  }
}

static void combine_integers(int64_t *restrict a, const int64_t *restrict b, ps_reduction reduction) {
  for (int i = 0; i < BLOCK; i++) {
    uint64_t left = (uint64_t)a[i], right = (uint64_t)b[i];
    if (reduction == PS_SUM || reduction == PS_PRODUCT)
      a[i] = (int64_t)(reduction == PS_SUM ? left + right : left * right);
    else if (reduction == PS_MAX ? b[i] > a[i] : b[i] < a[i])
      a[i] = b[i];
  }
}

void reduce_buffers(void *result, const void *const *sources, int source_count, int64_t count, dtype element,
                    ps_reduction reduction) {
  block total = {.integers = {0}}, next = {.integers = {0}};
  for (int64_t done = 0; done < count; done += BLOCK) {
    int length = count - done < BLOCK ? (int)(count - done) : BLOCK;
    int64_t offset = done * dtype_size(element);
    widen(&total, (const char *)sources[0] + offset, length, element);
    for (int s = 1; s < source_count; s++) {
      widen(&next, (const char *)sources[s] + offset, length, element);
      if (element == DTYPE_F64)
        combine_doubles(total.doubles, next.doubles, reduction);
      else if (dtype_is_float(element))
        combine_floats(total.floats, next.floats, reduction);
      else
        combine_integers(total.integers, next.integers, reduction);
    }
    narrow((char *)result + offset, &total, length, element);
  }
}
