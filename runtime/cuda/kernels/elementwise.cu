#include "runtime/cuda/kernels/elementwise.h"
#include "runtime/cuda/kernels/threads.cuh"

template <class T>
DEVICE_FUNCTION T combined(binary_function function, T left, T right) {
  return function == BINARY_ADD ? left + right : function == BINARY_SUB ? left - right : left * right;
}

KERNEL(binary_kernel, binary_settings) {
  FOR_EACH_THREAD (i, s.operands.count) {
    offsets at = walk_to(s.operands, i);
    if (s.kind == ELEMENT_F32) {
      float left = floats(b, 0)[at.first], right = floats(b, 1)[at.second];
      floats(b, 2)[i] = s.function == BINARY_DIV ? left / right : combined(s.function, left, right);
    } else {
      uint64_t left = load_integer(b.data[0], s.kind, at.first);
      uint64_t right = load_integer(b.data[1], s.kind, at.second);
      store_integer(b.data[2], s.kind, i, combined(s.function, left, right));
    }
  }
}

/* Towards zero, stopping at the ends of the type's range. NaN gives 0, but is true. */
DEVICE_FUNCTION int64_t truncated(float x, element to) {
  if (to == ELEMENT_BOOL) return x != 0;
  int64_t most = to == ELEMENT_U8    ? UINT8_MAX
                 : to == ELEMENT_I8  ? INT8_MAX
                 : to == ELEMENT_I32 ? INT32_MAX
                                     : INT64_MAX;
  int64_t least = to == ELEMENT_U8 ? 0 : -most - 1;
  return x != x ? 0 : x <= (float)least ? least : x >= (float)most ? most : (int64_t)x;
}

KERNEL(cast_kernel, cast_settings) {
  FOR_EACH_THREAD (i, s.count) {
    if (s.from == ELEMENT_F32) {
      float x = floats(b, 0)[i];
      if (s.to == ELEMENT_F32)
        floats(b, 1)[i] = x;
      else
        store_integer(b.data[1], s.to, i, truncated(x, s.to));
    } else if (s.to == ELEMENT_F32) {
      floats(b, 1)[i] = (float)load_integer(b.data[0], s.from, i);
    } else {
      store_integer(b.data[1], s.to, i, load_integer(b.data[0], s.from, i));
    }
  }
}

KERNEL(dropout_kernel, dropout_settings) {
  FOR_EACH_THREAD (four, (s.count + 3) / 4) {
    philox_block random = random_block(s.stream, four);
    for (int word = 0; word < 4; word++) {
      int64_t i = 4 * four + word;
      if (i < s.count) floats(b, 1)[i] = dropout_apply(s.rule, random.words[word], floats(b, 0)[i]);
    }
  }
}
