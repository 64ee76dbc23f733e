/* Random numbers from a counter: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as
 * easy as 1, 2, 3", 2011). Any element of a stream can be had without those before it, so no result depends
 * on who computes it. The values are part of what a seed promises: they never change.
 *
 * This file is C, C++ and CUDA device code at once. */
#ifndef RUNTIME_DEVICE_PHILOX_H
#define RUNTIME_DEVICE_PHILOX_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define PHILOX_FUNCTION static inline __host__ __device__
#else
#define PHILOX_FUNCTION static inline
#endif

#define PHILOX_ROUNDS 10
#define PHILOX_FIRST_FACTOR 0xD2511F53U
#define PHILOX_SECOND_FACTOR 0xCD9E8D57U
#define PHILOX_LOW_STEP 0x9E3779B9U
#define PHILOX_HIGH_STEP 0xBB67AE85U

typedef struct philox_block {
  uint32_t words[4];
} philox_block;

/* The counter's words are the low and high halves of `low`, then of `high`; the key's likewise. */
PHILOX_FUNCTION philox_block philox(uint64_t key, uint64_t low, uint64_t high) {
  uint32_t a = (uint32_t)low, b = (uint32_t)(low >> 32), c = (uint32_t)high, d = (uint32_t)(high >> 32);
  uint32_t key_low = (uint32_t)key, key_high = (uint32_t)(key >> 32);
  for (int round = 0; round < PHILOX_ROUNDS; round++) {
    uint64_t first = (uint64_t)PHILOX_FIRST_FACTOR * a, second = (uint64_t)PHILOX_SECOND_FACTOR * c;
    a = (uint32_t)(second >> 32) ^ b ^ key_low;
    b = (uint32_t)second;
    c = (uint32_t)(first >> 32) ^ d ^ key_high;
    d = (uint32_t)first;
    key_low += PHILOX_LOW_STEP;
    key_high += PHILOX_HIGH_STEP;
  }
  philox_block block = {{a, b, c, d}};
  return block;
}

/* 2^64 blocks for one named value in one micro-batch. */
typedef struct random_stream {
  uint64_t key, name;
} random_stream;

/* `name` is a name_hash (ir/base/name_map.h). Steps count from 1, which leaves step 0 for starting weights.
 */
PHILOX_FUNCTION random_stream random_stream_of(uint64_t seed, int64_t step, int64_t micro_batch,
                                               uint64_t name) {
  philox_block mixed = philox(seed, (uint64_t)step, (uint64_t)micro_batch);
  random_stream stream = {mixed.words[0] | (uint64_t)mixed.words[1] << 32, name};
  return stream;
}

/* Words 4 * index to 4 * index + 3 of the stream. */
PHILOX_FUNCTION philox_block random_block(random_stream stream, uint64_t index) {
  return philox(stream.key, index, stream.name);
}

PHILOX_FUNCTION uint32_t random_word(random_stream stream, uint64_t index) {
  return random_block(stream, index / 4).words[index % 4];
}

/* Dropout. Its stream is named by the op's `key`, else by its result's name without the %. Element i, counted
 * through the whole undivided tensor, becomes dropout_apply(rule, random_word(stream, i), x[i]). */
typedef struct dropout_rule {
  uint64_t threshold; /* a word below it drops its element */
  float scale;
} dropout_rule;

PHILOX_FUNCTION dropout_rule dropout_rule_of(double p) {
  dropout_rule rule = {(uint64_t)(p * 4294967296.0), p < 1 ? (float)(1 / (1 - p)) : 0.0F};
  return rule;
}

PHILOX_FUNCTION float dropout_apply(dropout_rule rule, uint32_t word, float x) {
  return word >= rule.threshold ? x * rule.scale : 0.0F;
}

#endif
