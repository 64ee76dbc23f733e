#include "runtime/tensors/finite.h"

#include <math.h>

int64_t count_not_finite(const void *elements, int64_t bytes, dtype element) {
  if (!dtype_is_float(element)) return 0;
  int64_t count = bytes / dtype_size(element), found = 0;
  if (element == DTYPE_F32) {
    for (int64_t i = 0; i < count; i++) found += !isfinite(((const float *)elements)[i]);
  } else if (element == DTYPE_F64) {
    for (int64_t i = 0; i < count; i++) found += !isfinite(((const double *)elements)[i]);
  } else {
    int exponent = element == DTYPE_F16 ? 0x7c00 : 0x7f80;
    for (int64_t i = 0; i < count; i++) found += (((const uint16_t *)elements)[i] & exponent) == exponent;
  }
  return found;
}
