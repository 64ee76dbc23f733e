/* Included ahead of each kernel's source, so that a C++ compiler can build it for fibres.h. */
#ifndef TESTS_STAND_IN_CUDA_ON_HOST_CUH
#define TESTS_STAND_IN_CUDA_ON_HOST_CUH

#include <string.h>

#include "tests/stand_in/fibres.h"

#define __device__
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

/* There is no atomicAdd on purpose: it would make the order of a sum depend on timing. */
static inline int atomicCAS(int *address, int expected, int wanted) {
  return __sync_val_compare_and_swap(address, expected, wanted);
}

#endif
