#include "runtime/tensors/encoding.h"

#include <math.h>
#include <string.h>

#include "runtime/device/scalars.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensor files are read and written as they lie");

static const encoding encodings[] = {
    [DTYPE_BOOL] = {"BOOL", 'b', 8, DTYPE_BOOL},
    [DTYPE_U8] = {"U8", 'u', 8, DTYPE_U8},
    [DTYPE_I8] = {"I8", 'i', 8, DTYPE_I8},
    [DTYPE_I32] = {"I32", 'i', 32, DTYPE_I32},
    [DTYPE_I64] = {"I64", 'i', 64, DTYPE_I64},
    [DTYPE_F16] = {"F16", 'f', 16, DTYPE_F16},
    [DTYPE_BF16] = {"BF16", 'f', 16, DTYPE_BF16},
    [DTYPE_F32] = {"F32", 'f', 32, DTYPE_F32},
    [DTYPE_F64] = {"F64", 'f', 64, DTYPE_F64},
    {"I16", 'i', 16, DTYPE_OTHER},
    {"U16", 'u', 16, DTYPE_OTHER},
    {"U32", 'u', 32, DTYPE_OTHER},
    {"U64", 'u', 64, DTYPE_OTHER},
    {"C64", 0, 64, DTYPE_OTHER},
    {"F4", 0, 4, DTYPE_OTHER},
    {"F6_E2M3", 0, 6, DTYPE_OTHER},
    {"F6_E3M2", 0, 6, DTYPE_OTHER},
    {"F8_E4M3", 0, 8, DTYPE_OTHER},
    {"F8_E4M3FNUZ", 0, 8, DTYPE_OTHER},
    {"F8_E5M2", 0, 8, DTYPE_OTHER},
    {"F8_E5M2FNUZ", 0, 8, DTYPE_OTHER},
    {"F8_E8M0", 0, 8, DTYPE_OTHER},
    {0},
};

const encoding *encoding_named(const char *name) {
  for (const encoding *e = encodings; e->name; e++)
    if (strcmp(e->name, name) == 0) return e;
  return NULL;
}

const encoding *encoding_of_kind(char kind, int bytes) {
  for (const encoding *e = encodings; e->name; e++)
    if (kind && e->kind == kind && e->bits == 8 * bytes) return e;
  return NULL;
}

const encoding *encoding_of(dtype element) { return &encodings[element]; }

bool encoding_converts(const encoding *from, dtype to) {
  if (from->dtype == to) return true;
  if (from->kind == 'f') return to == DTYPE_BF16 || to == DTYPE_F32 || to == DTYPE_F64;
  return from->kind && to != DTYPE_F16;
}

static float float_from_bits(uint32_t bits) {
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static float widen_half(uint32_t half) {
  uint32_t sign = (half & 0x8000U) << 16, magnitude = half & 0x7fffU;
  if (magnitude >= 0x7c00U) return float_from_bits(sign | 0x7f800000U | magnitude << 13);
  if (magnitude >= 0x0400U) return float_from_bits(sign | ((magnitude << 13) + ((127U - 15U) << 23)));
  return (float)magnitude * (sign ? -0x1p-24F : 0x1p-24F);
}

static uint64_t load_bits(const unsigned char *in, int bits) {
  uint16_t two;
  uint32_t four;
  uint64_t eight;
  switch (bits) {
    case 8: return *in;
    case 16: return memcpy(&two, in, sizeof two), two;
    case 32: return memcpy(&four, in, sizeof four), four;
    default: return memcpy(&eight, in, sizeof eight), eight;
  }
}

static double decode_float(dtype element, uint64_t bits) {
  double number;
  switch (element) {
    case DTYPE_F16: return widen_half((uint32_t)bits);
    case DTYPE_BF16: return float_of_bf16((uint16_t)bits);
    case DTYPE_F32: return float_from_bits((uint32_t)bits);
    default: return memcpy(&number, &bits, sizeof number), number;
  }
}

static bool store_float(double number, dtype to, void *out, int64_t i) {
  if (to == DTYPE_F64) return ((double *)out)[i] = number, true;
  set_real(reals_of(out, to), i, (float)number);
  return !isinf((float)number) || isinf(number);
}

static bool store_fitting(int64_t number, dtype to, void *out, int64_t i) {
  switch (to) {
    case DTYPE_BOOL: return ((uint8_t *)out)[i] = (uint8_t)number, number == 0 || number == 1;
    case DTYPE_U8: return (((uint8_t *)out)[i] = (uint8_t)number) == number;
    case DTYPE_I8: return (((int8_t *)out)[i] = (int8_t)number) == number;
    case DTYPE_I32: return (((int32_t *)out)[i] = (int32_t)number) == number;
    case DTYPE_I64: return ((int64_t *)out)[i] = number, true;
    default: return store_float((double)number, to, out, i);
  }
}

static bool convert_one(const encoding *from, uint64_t bits, dtype to, void *out, int64_t i) {
  uint64_t sign = UINT64_C(1) << (from->bits - 1);
  switch (from->kind) {
    case 'f': return store_float(decode_float(from->dtype, bits), to, out, i);
    case 'i': return store_fitting((int64_t)((bits ^ sign) - sign), to, out, i);
    case 'u': return bits <= INT64_MAX && store_fitting((int64_t)bits, to, out, i);
    default: return store_fitting(bits != 0, to, out, i);
  }
}

int64_t encoding_convert(const encoding *from, const void *in, dtype to, void *out, int64_t count) {
  const unsigned char *next = in;
  for (int64_t i = 0; i < count; i++, next += from->bits / 8)
    if (!convert_one(from, load_bits(next, from->bits), to, out, i)) return i;
  return count;
}
