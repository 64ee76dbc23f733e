/* Included ahead of each kernel's source, so that a C++ compiler can build it for fibres.h. */
#ifndef TESTS_STAND_IN_CUDA_ON_HOST_CUH
#define TESTS_STAND_IN_CUDA_ON_HOST_CUH

#include <string.h>

#include "runtime/device/scalars.h"
#include "tests/stand_in/fibres.h"

#define __device__
#define __forceinline__ inline
#define __shared__ static /* one block runs at a time */
#define threadIdx (fibre_place.thread)
#define blockIdx (fibre_place.block)
#define blockDim (fibre_place.block_size)
#define gridDim (fibre_place.grid_size)

#define KERNEL(name, settings)                                                            \
  __attribute__((constructor)) static void register_##name() {                            \
    auto call = [](const void *b, const void *s) {                                        \
      name(*static_cast<const kernel_buffers *>(b), *static_cast<const settings *>(s));   \
    };                                                                                    \
    register_kernel(reinterpret_cast<const void *>(name), #name, call, sizeof(settings)); \
  }                                                                                       \
  KERNEL_SIGNATURE(name, settings)

#define LINE_TEXT(line) #line
#define PLACE_IN(file, line) file ":" LINE_TEXT(line)
#define __syncthreads() fibre_block_barrier(PLACE_IN(__FILE__, __LINE__))

template <class T>
static inline T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  const uint64_t *of_lane = fibre_warp_exchange(lanes, bits);
  memcpy(&value, &of_lane[(threadIdx.x ^ distance) % 32], sizeof value);
  return value;
}

static inline unsigned __ballot_sync(unsigned lanes, int vote) {
  const uint64_t *of_lane = fibre_warp_exchange(lanes, vote != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= (unsigned)of_lane[lane] << lane;
  return votes;
}

static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
static inline int __ffs(int bits) { return __builtin_ffs(bits); }

static inline float __uint_as_float(uint32_t bits) {
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static inline uint32_t __float_as_uint(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

/* The instructions of tiles.cuh, from the layouts in the PTX manual. */
static inline uint32_t pair_of_bf16(float low, float high) {
  return bf16_of_float(low) | (uint32_t)bf16_of_float(high) << 16;
}

/* A copy lands as late as it may: when its own thread waits for it. */
static struct late_copies {
  struct {
    void *to;
    const void *from;
    int bytes;
  } items[8];
  int count;
} late_copies_of[256];

static inline void start_copy(void *to, const void *from, int bytes) {
  late_copies &own = late_copies_of[threadIdx.x];
  if (((uintptr_t)to | (uintptr_t)from) % 16 || own.count == 8) __builtin_trap();
  own.items[own.count++] = {to, from, bytes};
}

static inline void finish_copies() {
  for (late_copies &own = late_copies_of[threadIdx.x]; own.count; own.count--) {
    auto copy = own.items[own.count - 1];
    memcpy(memset(copy.to, 0, 16), copy.from, copy.bytes);
  }
}

static inline void load_matrices(uint32_t *r, const uint16_t *row, bool transposed) {
  if ((uintptr_t)row % 16) __builtin_trap();
  const uint64_t *rows = fibre_warp_exchange(0xffffffffU, (uintptr_t)row);
  unsigned group = threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2;
  auto at = [&](unsigned matrix, unsigned i) -> uint32_t {
    return reinterpret_cast<const uint16_t *>(
        rows[8 * matrix + (transposed ? i : group)])[transposed ? group : i];
  };
  for (unsigned matrix = 0; matrix < 4; matrix++) r[matrix] = at(matrix, first) | at(matrix, first + 1) << 16;
}

static inline void multiply_matrices(float *c, const uint32_t *a, const uint32_t *b) {
  float lines[3][2][16]; /* rows of a, for its two halves of terms; and columns of b */
  const uint32_t *mine[] = {a, a + 2, b};
  unsigned group = threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2;
  for (int part = 0; part < 3; part++) {
    const uint64_t *all = fibre_warp_exchange(0xffffffffU, mine[part][0] | (uint64_t)mine[part][1] << 32);
    for (unsigned i = 0; i < 2; i++)
      for (unsigned k = 0; k < (part == 2 ? 16U : 8U); k++) {
        uint64_t bits = all[4 * (part == 2 ? first + i : group) + k % 8 / 2];
        lines[part][i][k] = float_of_bf16((uint16_t)(bits >> (32 * (part == 2 ? k / 8 : i) + 16 * (k % 2))));
      }
  }
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++) c[i] += lines[k / 8][i / 2][k % 8] * lines[2][i % 2][k];
}

/* There is no atomicAdd on purpose: it would make the order of a sum depend on timing. */
static inline int atomicCAS(int *address, int expected, int wanted) {
  return __sync_val_compare_and_swap(address, expected, wanted);
}

#endif
