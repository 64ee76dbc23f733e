/* A vector of floats, as wide as the instruction set that this is compiled for. All that differs between
 * instruction sets is in this file. Arithmetic and comparison use the compiler's own vector operators. */
#ifndef RUNTIME_CPU_VECTOR_LANES_H
#define RUNTIME_CPU_VECTOR_LANES_H

#include <math.h>
#include <string.h>

#include "runtime/cpu/routines.h"

/* For functions whose constant arguments must fold, and whose vectors must stay in registers. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#if defined(__AVX512F__)
enum { LANES = 16, REGISTERS = 32 };
#elif defined(__AVX2__) && defined(__FMA__)
enum { LANES = 8, REGISTERS = 16 };
#else
enum { LANES = 4, REGISTERS = 16 };
#endif

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef int32_t int_vector __attribute__((vector_size(4 * LANES)));
typedef uint32_t bit_vector __attribute__((vector_size(4 * LANES)));
typedef uint64_t wide_vector __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE vector load(const float *from) { return *(const unaligned_vector *)from; }
INLINE void store(float *to, vector v) { *(unaligned_vector *)to = v; }
INLINE vector splat(float x) { return x - (vector){0}; }

INLINE vector lane_numbers(void) {
  static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(numbers);
}

/* load_part and store_part take the first `count` lanes, from 0 to LANES; the rest load as zero.
 * maximum gives b where either is NaN. if_less(a, b, yes, no) is a < b ? yes : no.
 * load_halves and store_halves move the low 16 bits of each lane; the high bits are zero.
 * A quad is four lanes: load_quads takes each from `step` floats further on, and the interleaves work within
 * each, taking lanes in turn from the low or high halves of a and b, singly or in pairs. */
#if defined(__AVX512F__)
#include <immintrin.h>

INLINE __mmask16 first_lanes(int64_t count) { return (__mmask16)((1U << count) - 1); }
INLINE vector load_part(const float *from, int64_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
INLINE void store_part(float *to, vector v, int64_t count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), v);
}
INLINE vector multiply_add(vector a, vector b, vector c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vector maximum(vector a, vector b) { return _mm512_max_ps(a, b); }
INLINE vector square_root(vector v) { return _mm512_sqrt_ps(v); }
INLINE vector if_less(vector a, vector b, vector yes, vector no) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}
INLINE float sum_of_lanes(vector v) { return _mm512_reduce_add_ps(v); }
INLINE float largest_lane(vector v) { return _mm512_reduce_max_ps(v); }
INLINE vector load_quads(const float *from, int64_t step) {
  __m512 v = _mm512_castps128_ps512(_mm_loadu_ps(from));
  v = _mm512_mask_broadcast_f32x4(v, 0x00f0, _mm_loadu_ps(from + step));
  v = _mm512_mask_broadcast_f32x4(v, 0x0f00, _mm_loadu_ps(from + 2 * step));
  return _mm512_mask_broadcast_f32x4(v, 0xf000, _mm_loadu_ps(from + 3 * step));
}
INLINE bit_vector load_halves(const void *from) {
  return (bit_vector)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}
INLINE void store_halves(void *to, bit_vector v) {
  _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)v));
}
INLINE vector interleave_low(vector a, vector b) { return _mm512_unpacklo_ps(a, b); }
INLINE vector interleave_high(vector a, vector b) { return _mm512_unpackhi_ps(a, b); }
INLINE vector low_pairs(vector a, vector b) { return _mm512_shuffle_ps(a, b, 0x44); }
INLINE vector high_pairs(vector a, vector b) { return _mm512_shuffle_ps(a, b, 0xee); }
INLINE wide_vector multiply_low_halves(wide_vector a, wide_vector b) {
  return (wide_vector)_mm512_mul_epu32((__m512i)a, (__m512i)b);
}

#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>

INLINE __m256i first_lanes(int64_t count) {
  return (__m256i)((int_vector){0, 1, 2, 3, 4, 5, 6, 7} < (int)count);
}
INLINE vector load_part(const float *from, int64_t count) {
  return _mm256_maskload_ps(from, first_lanes(count));
}
INLINE void store_part(float *to, vector v, int64_t count) { _mm256_maskstore_ps(to, first_lanes(count), v); }
INLINE vector multiply_add(vector a, vector b, vector c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vector maximum(vector a, vector b) { return _mm256_max_ps(a, b); }
INLINE vector square_root(vector v) { return _mm256_sqrt_ps(v); }
INLINE vector if_less(vector a, vector b, vector yes, vector no) {
  return _mm256_blendv_ps(no, yes, (vector)(a < b));
}
INLINE float sum_of_lanes(vector v) {
  __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}
INLINE float largest_lane(vector v) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return half[0] > half[1] ? half[0] : half[1];
}
INLINE vector load_quads(const float *from, int64_t step) { return _mm256_loadu2_m128(from + step, from); }
INLINE bit_vector load_halves(const void *from) {
  return (bit_vector)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}
INLINE void store_halves(void *to, bit_vector v) {
  _mm_storeu_si128(
      to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1)));
}
INLINE vector interleave_low(vector a, vector b) { return _mm256_unpacklo_ps(a, b); }
INLINE vector interleave_high(vector a, vector b) { return _mm256_unpackhi_ps(a, b); }
INLINE vector low_pairs(vector a, vector b) { return _mm256_shuffle_ps(a, b, 0x44); }
INLINE vector high_pairs(vector a, vector b) { return _mm256_shuffle_ps(a, b, 0xee); }
INLINE wide_vector multiply_low_halves(wide_vector a, wide_vector b) {
  return (wide_vector)_mm256_mul_epu32((__m256i)a, (__m256i)b);
}

#else

INLINE vector load_part(const float *from, int64_t count) {
  return (vector){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                  count > 3 ? from[3] : 0};
}
INLINE void store_part(float *to, vector v, int64_t count) {
  UNROLLED for (int i = 0; i < LANES; i++) if (i < count) to[i] = v[i];
}
INLINE vector multiply_add(vector a, vector b, vector c) { return a * b + c; }
INLINE vector if_less(vector a, vector b, vector yes, vector no) {
  int_vector less = a < b;
  return (vector)(((int_vector)yes & less) | ((int_vector)no & ~less));
}
INLINE vector maximum(vector a, vector b) { return if_less(b, a, a, b); }
INLINE vector square_root(vector v) { return (vector){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])}; }
INLINE float sum_of_lanes(vector v) { return (v[0] + v[2]) + (v[1] + v[3]); }
INLINE float largest_lane(vector v) {
  v = maximum(v, (vector){v[2], v[3], v[0], v[1]});
  return v[0] > v[1] ? v[0] : v[1];
}
INLINE vector load_quads(const float *from, __attribute__((unused)) int64_t step) { return load(from); }
typedef uint16_t half_lanes __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
INLINE bit_vector load_halves(const void *from) {
  return __builtin_convertvector(*(const half_lanes *)from, bit_vector);
}
INLINE void store_halves(void *to, bit_vector v) {
  *(half_lanes *)to = __builtin_convertvector(v, half_lanes);
}
INLINE vector interleave_low(vector a, vector b) { return (vector){a[0], b[0], a[1], b[1]}; }
INLINE vector interleave_high(vector a, vector b) { return (vector){a[2], b[2], a[3], b[3]}; }
INLINE vector low_pairs(vector a, vector b) { return (vector){a[0], a[1], b[0], b[1]}; }
INLINE vector high_pairs(vector a, vector b) { return (vector){a[2], a[3], b[2], b[3]}; }
INLINE wide_vector multiply_low_halves(wide_vector a, wide_vector b) {
  return (wide_vector){(uint32_t)a[0] * (uint64_t)(uint32_t)b[0], (uint32_t)a[1] * (uint64_t)(uint32_t)b[1]};
}

#endif

/* A loop's last vector goes through the same arithmetic as the others: `left` counts to the end. */
INLINE bool is_whole(int64_t left) { return __builtin_expect(left >= LANES, 1); }
INLINE vector load_some(const float *from, int64_t left) {
  return is_whole(left) ? load(from) : load_part(from, left);
}
INLINE void store_some(float *to, vector v, int64_t left) {
  if (is_whole(left))
    store(to, v);
  else
    store_part(to, v, left);
}
/* As bf16_of_float, in the high half of each lane. Arithmetic makes only quiet NaNs, but files hold any. */
INLINE bit_vector rounded_bits(vector v) {
  bit_vector bits = (bit_vector)v, size = bits & 0x7fffffffU;
  bit_vector nearest = bits + 0x7fff + (bits >> 16 & 1), cut = bits | (size + 0x7fffff) >> 31 << 22;
  return (bit_vector)if_less((vector)size, splat(0x1.fep127F), (vector)nearest, (vector)cut);
}

#define RARE static __attribute__((noinline, cold))

RARE vector load_few_halves(const uint16_t *from, int64_t count) {
  uint16_t part[LANES] = {0};
  memcpy(part, from, (size_t)count * sizeof *part);
  return (vector)(load_halves(part) << 16);
}

RARE void store_few_halves(uint16_t *to, vector v, int64_t count) {
  uint16_t part[LANES];
  store_halves(part, rounded_bits(v) >> 16);
  memcpy(to, part, (size_t)count * sizeof *part);
}

INLINE vector load_reals(reals r, int64_t i, int64_t left) {
  if (!r.is_half) return load_some((const float *)r.data + i, left);
  if (is_whole(left)) return (vector)(load_halves((const uint16_t *)r.data + i) << 16);
  return load_few_halves((const uint16_t *)r.data + i, left);
}

INLINE void store_reals(reals r, int64_t i, vector v, int64_t left) {
  if (!r.is_half) {
    store_some((float *)r.data + i, v, left);
  } else if (is_whole(left)) {
    store_halves((uint16_t *)r.data + i, rounded_bits(v) >> 16);
  } else {
    store_few_halves((uint16_t *)r.data + i, v, left);
  }
}

INLINE vector fill_beyond(vector v, int64_t left, float filler) {
  return is_whole(left) ? v : if_less(lane_numbers(), splat((float)left), v, splat(filler));
}

#endif
