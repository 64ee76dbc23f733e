/* What kernels share: sharing out work, reducing over threads, and reading any element type.
 *
 * Every reduction has an order fixed by the shapes alone, and nothing adds floats atomically, so a kernel
 * gives the same bits on every run. */
#ifndef RUNTIME_CUDA_KERNELS_THREADS_CUH
#define RUNTIME_CUDA_KERNELS_THREADS_CUH

#include <math.h>

#include "runtime/cuda/kernels/kernel.h"
#include "runtime/device/scalars.h"

#define DEVICE_FUNCTION static __device__ __forceinline__

#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#else
#define UNROLLED
#define ROLLED
#endif

/* The grid may be smaller than the work. Neighbouring threads take neighbouring items. */
#define FOR_EACH_THREAD(i, count)                                               \
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
       i += (int64_t)gridDim.x * blockDim.x)
#define FOR_EACH_BLOCK(i, count) for (int64_t i = blockIdx.x; i < (count); i += gridDim.x)
#define FOR_EACH_IN_BLOCK(i, count) for (int64_t i = threadIdx.x; i < (count); i += blockDim.x)

constexpr unsigned ALL_LANES = 0xffffffffU;

DEVICE_FUNCTION int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
DEVICE_FUNCTION double *doubles(const kernel_buffers &b, int i) { return static_cast<double *>(b.data[i]); }

struct plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/* Over each run of `lanes` lanes. The whole warp must call it, and each lane gets its run's result. */
template <class T, class Combine>
DEVICE_FUNCTION T reduce_lanes(T value, Combine combine, int lanes = WARP) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

/* The whole block must call it, and each thread gets the result. */
template <class T, class Combine>
DEVICE_FUNCTION T reduce_block(T value, Combine combine) {
  __shared__ T of_warp[BLOCK / WARP];
  value = reduce_lanes(value, combine);
  if (blockDim.x == WARP) return value;
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warp[warp]);
  __syncthreads();
  return value;
}

struct offsets {
  int64_t first, second;
};

DEVICE_FUNCTION offsets walk_to(const walk &w, int64_t index) {
  offsets at = {0, 0};
  for (int axis = w.rank - 1; axis > 0; axis--) {
    /* A GPU divides 32-bit numbers several times faster. */
    int64_t rest = w.count <= UINT32_MAX ? (uint32_t)index / (uint32_t)w.dims[axis] : index / w.dims[axis];
    int64_t position = index - rest * w.dims[axis];
    at.first += position * w.strides[0][axis];
    at.second += position * w.strides[1][axis];
    index = rest;
  }
  return {at.first + index * w.strides[0][0], at.second + index * w.strides[1][0]};
}

/* A buffer of f32 or bf16, whose elements read and assign as floats. */
struct real_array {
  reals all;

  struct element {
    reals all;
    int64_t i;
    __device__ operator float() const { return real_at(all, i); }
    __device__ void operator=(float number) const { set_real(all, i, number); }
    __device__ void operator=(const element &other) const { set_real(all, i, other); }
    __device__ void operator+=(float number) const { set_real(all, i, real_at(all, i) + number); }
  };

  __device__ element operator[](int64_t i) const { return {all, i}; }
  __device__ real_array operator+(int64_t i) const { return {reals_from(all, i)}; }
};

DEVICE_FUNCTION real_array floats(const kernel_buffers &b, int i) {
  return {{b.data[i], (b.halves >> i & 1) != 0}};
}

struct alignas(16) quad {
  uint32_t at[4];
};

struct pack {
  float at[PACK];
};

#define FOR_PACK(j) UNROLLED for (int j = 0; j < PACK; j++)

DEVICE_FUNCTION bool is_aligned(const void *address) { return (uintptr_t)address % sizeof(quad) == 0; }

/* The elements from `left` on are `filler`. */
DEVICE_FUNCTION pack load_pack(real_array from, int64_t left, float filler = 0) {
  pack p;
  const quad *quads = static_cast<const quad *>(from.all.data);
  if (left < PACK || !is_aligned(quads)) {
    FOR_PACK(j) p.at[j] = j < left ? real_at(from.all, j) : filler;
  } else if (from.all.is_half) {
    quad q = quads[0];
    FOR_PACK(j) p.at[j] = float_of_bf16((uint16_t)(q.at[j / 2] >> j % 2 * 16));
  } else {
    quad low = quads[0], high = quads[1];
    FOR_PACK(j) p.at[j] = __uint_as_float(j < 4 ? low.at[j % 4] : high.at[j % 4]);
  }
  return p;
}

DEVICE_FUNCTION void store_pack(real_array to, const pack &p, int64_t left) {
  quad *quads = static_cast<quad *>(to.all.data), low = {}, high;
  if (left < PACK || !is_aligned(quads)) {
    FOR_PACK(j) if (j < left) set_real(to.all, j, p.at[j]);
  } else if (to.all.is_half) {
    FOR_PACK(j) low.at[j / 2] |= (uint32_t)bf16_of_float(p.at[j]) << j % 2 * 16;
    quads[0] = low;
  } else {
    FOR_PACK(j)(j < 4 ? low : high).at[j % 4] = __float_as_uint(p.at[j]);
    quads[0] = low;
    quads[1] = high;
  }
}

#define FOR_EACH_PACK(i, count)                                                          \
  for (int64_t i = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * PACK; i < (count); \
       i += (int64_t)gridDim.x * blockDim.x * PACK)

/* Whether 0 <= index < limit. If not, the host will hear of it under the number `check`. */
DEVICE_FUNCTION bool check_index(const kernel_buffers &b, int check, int64_t index, int64_t limit) {
  if (index >= 0 && index < limit) return true;
  if (atomicCAS(&b.fault->check, 0, check) == 0) b.fault->index = index;
  return false;
}

#endif
