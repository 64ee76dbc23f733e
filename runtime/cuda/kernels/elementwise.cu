#include "runtime/cuda/kernels/elementwise.h"
#include "runtime/cuda/kernels/threads.cuh"
#include "runtime/device/formulas.h"

template <class T>
DEVICE_FUNCTION T combined(binary_function function, T left, T right) {
  return function == BINARY_ADD ? left + right : function == BINARY_SUB ? left - right : left * right;
}

KERNEL(binary_kernel, binary_settings) {
  FOR_EACH_THREAD (i, s.operands.count) {
    offsets at = walk_to(s.operands, i);
    if (is_computed_real(s.kind)) {
      float left = floats(b, 0)[at.first], right = floats(b, 1)[at.second];
      floats(b, 2)[i] = s.function == BINARY_DIV ? left / right : combined(s.function, left, right);
    } else {
      uint64_t left = load_integer(b.data[0], s.kind, at.first);
      uint64_t right = load_integer(b.data[1], s.kind, at.second);
      store_integer(b.data[2], s.kind, i, combined(s.function, left, right));
    }
  }
}

DEVICE_FUNCTION pack load_operand(real_array from, int64_t stride, int64_t left) {
  return stride ? load_pack(from, left) : load_pack(from, 0, from[0]);
}

KERNEL(binary_packs_kernel, binary_settings) {
  int last = s.operands.rank - 1;
  FOR_EACH_PACK(i, s.operands.count) {
    offsets at = walk_to(s.operands, i);
    int64_t left = s.operands.count - i;
    pack x = load_operand(floats(b, 0) + at.first, s.operands.strides[0][last], left);
    pack y = load_operand(floats(b, 1) + at.second, s.operands.strides[1][last], left);
    FOR_PACK(j)
    x.at[j] = s.function == BINARY_DIV ? x.at[j] / y.at[j] : combined(s.function, x.at[j], y.at[j]);
    store_pack(floats(b, 2) + i, x, left);
  }
}

KERNEL(swiglu_grad_kernel, count_settings) {
  FOR_EACH_PACK(i, s.count) {
    int64_t left = s.count - i;
    pack dy = load_pack(floats(b, 0) + i, left), gates = load_pack(floats(b, 1) + i, left),
         ups = load_pack(floats(b, 2) + i, left);
    FOR_PACK(j) {
      float x = gates.at[j], open = logistic(x);
      gates.at[j] = dy.at[j] * ups.at[j] * open * (1 + x * (1 - open));
      ups.at[j] = dy.at[j] * x * open;
    }
    store_pack(floats(b, 3) + i, gates, left);
    store_pack(floats(b, 4) + i, ups, left);
  }
}

DEVICE_FUNCTION void rotate_pack(const kernel_buffers &b, const rotary_settings &s, int64_t at, int64_t angle,
                                 int64_t left) {
  int64_t half = s.turned / 2;
  pack low = load_pack(floats(b, 0) + at, left), high = load_pack(floats(b, 0) + (at + half), left);
  pack cos_low = load_pack(floats(b, 1) + angle, left),
       cos_high = load_pack(floats(b, 1) + (angle + half), left);
  pack sin_low = load_pack(floats(b, 2) + angle, left),
       sin_high = load_pack(floats(b, 2) + (angle + half), left);
  FOR_PACK(j) {
    float first = low.at[j], second = high.at[j];
    low.at[j] = first * cos_low.at[j] + second * (s.transposed ? sin_high.at[j] : -sin_low.at[j]);
    high.at[j] = second * cos_high.at[j] + first * (s.transposed ? -sin_low.at[j] : sin_high.at[j]);
  }
  store_pack(floats(b, 3) + at, low, left);
  store_pack(floats(b, 3) + (at + half), high, left);
}

KERNEL(rotary_kernel, rotary_settings) {
  FOR_EACH_THREAD (i, s.rows * s.heads * s.packs) {
    int64_t head = i / s.packs, place = i % s.packs * PACK, at = head * s.depth + place,
            rest = s.depth - s.turned - place;
    if (place < s.turned / 2)
      rotate_pack(b, s, at, head / s.heads % s.table_rows * s.turned + place, s.turned / 2 - place);
    if (rest > 0)
      store_pack(floats(b, 3) + (at + s.turned), load_pack(floats(b, 0) + (at + s.turned), rest), rest);
  }
}

KERNEL(convert_kernel, count_settings) {
  FOR_EACH_PACK(i, s.count)
  store_pack(floats(b, 1) + i, load_pack(floats(b, 0) + i, s.count - i), s.count - i);
}

/* Towards zero, stopping at the ends of the type's range. NaN gives 0, but is true. */
DEVICE_FUNCTION int64_t truncated(float x, dtype to) {
  if (to == DTYPE_BOOL) return x != 0;
  int64_t most = to == DTYPE_U8    ? UINT8_MAX
                 : to == DTYPE_I8  ? INT8_MAX
                 : to == DTYPE_I32 ? INT32_MAX
                                   : INT64_MAX;
  int64_t least = to == DTYPE_U8 ? 0 : -most - 1;
  return x != x ? 0 : x <= (float)least ? least : x >= (float)most ? most : (int64_t)x;
}

KERNEL(cast_kernel, cast_settings) {
  FOR_EACH_THREAD (i, s.count)
    store_integer(
        b.data[1], s.to, i,
        is_computed_real(s.from) ? truncated(floats(b, 0)[i], s.to) : load_integer(b.data[0], s.from, i));
}

KERNEL(dropout_kernel, dropout_settings) {
  FOR_EACH_PACK(i, s.count) {
    philox_block low = random_block(s.stream, i / 4), high = random_block(s.stream, i / 4 + 1);
    pack x = load_pack(floats(b, 0) + i, s.count - i);
    FOR_PACK(j) x.at[j] = dropout_apply(s.rule, (j < 4 ? low : high).words[j % 4], x.at[j]);
    store_pack(floats(b, 1) + i, x, s.count - i);
  }
}
