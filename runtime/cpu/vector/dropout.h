/* Dropout, with the words of runtime/device/philox.h made many blocks at a time. */
#ifndef RUNTIME_CPU_VECTOR_DROPOUT_H
#define RUNTIME_CPU_VECTOR_DROPOUT_H

#include "runtime/cpu/vector/lanes.h"

typedef struct random_words {
  bit_vector first, second;
} random_words;

/* The 2 * LANES words from block `index` on. Each of a block's words is the low half of a wide lane, and
 * nothing reads the high halves. The blocks are dealt to the lanes so that joining pairs puts them in order.
 */
INLINE random_words random_blocks(random_stream stream, uint64_t index) {
  const wide_vector zero = {0};
  wide_vector a = zero;
  UNROLLED for (uint64_t lane = 0; lane < LANES / 2; lane++) a[lane] = lane / 2 + lane % 2 * LANES / 4;
  a += index;
  wide_vector b = a >> 32, c = zero + stream.name, d = c >> 32;
  uint64_t key_low = stream.key, key_high = stream.key >> 32;
  UNROLLED for (int round = 0; round < PHILOX_ROUNDS; round++) {
    wide_vector first = multiply_low_halves(a, zero + PHILOX_FIRST_FACTOR);
    wide_vector second = multiply_low_halves(c, zero + PHILOX_SECOND_FACTOR);
    a = second >> 32 ^ b ^ key_low;
    b = second;
    c = first >> 32 ^ d ^ key_high;
    d = first;
    key_low += PHILOX_LOW_STEP;
    key_high += PHILOX_HIGH_STEP;
  }
  vector ab = (vector)((a & UINT32_MAX) | b << 32), cd = (vector)((c & UINT32_MAX) | d << 32);
  return (random_words){(bit_vector)low_pairs(ab, cd), (bit_vector)high_pairs(ab, cd)};
}

INLINE void drop_lanes(reals y, reals x, int64_t left, dropout_rule rule, bit_vector words) {
  int_vector kept = (words >= (uint32_t)rule.threshold) & -(rule.threshold <= UINT32_MAX);
  store_reals(y, 0, (vector)((int_vector)(load_reals(x, 0, left) * rule.scale) & kept), left);
}

static void dropout(reals y, reals x, int64_t count, dropout_rule rule, random_stream stream, int64_t first) {
  for (int64_t i = 0, left = count; left > 0; i += 2 * LANES, left -= 2 * LANES) {
    random_words words = random_blocks(stream, (uint64_t)(first + i) / 4);
    drop_lanes(reals_from(y, i), reals_from(x, i), left, rule, words.first);
    if (left > LANES)
      drop_lanes(reals_from(y, i + LANES), reals_from(x, i + LANES), left - LANES, rule, words.second);
  }
}

#endif
