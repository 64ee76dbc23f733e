/* What kernels share: sharing out work, reducing over threads, and reading any element type.
 *
 * Every reduction has an order fixed by the shapes alone, and nothing adds floats atomically, so a kernel
 * gives the same bits on every run. */
#ifndef RUNTIME_CUDA_KERNELS_THREADS_CUH
#define RUNTIME_CUDA_KERNELS_THREADS_CUH

#include <math.h>

#include "runtime/cuda/kernels/kernel.h"

#define DEVICE_FUNCTION static __device__ inline

/* The grid may be smaller than the work. Neighbouring threads take neighbouring items. */
#define FOR_EACH_THREAD(i, count)                                               \
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
       i += (int64_t)gridDim.x * blockDim.x)
#define FOR_EACH_BLOCK(i, count) for (int64_t i = blockIdx.x; i < (count); i += gridDim.x)
#define FOR_EACH_IN_BLOCK(i, count) for (int64_t i = threadIdx.x; i < (count); i += blockDim.x)

constexpr unsigned ALL_LANES = 0xffffffffU;

DEVICE_FUNCTION int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
DEVICE_FUNCTION float *floats(const kernel_buffers &b, int i) { return static_cast<float *>(b.data[i]); }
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

DEVICE_FUNCTION bool is_real(element kind) { return kind == ELEMENT_F32 || kind == ELEMENT_F64; }

DEVICE_FUNCTION int64_t load_integer(const void *data, element kind, int64_t i) {
  switch (kind) {
    case ELEMENT_I64: return static_cast<const int64_t *>(data)[i];
    case ELEMENT_I32: return static_cast<const int32_t *>(data)[i];
    case ELEMENT_I8: return static_cast<const int8_t *>(data)[i];
    case ELEMENT_BOOL: return static_cast<const uint8_t *>(data)[i] != 0;
    default: return static_cast<const uint8_t *>(data)[i];
  }
}

/* A value that does not fit wraps round. */
DEVICE_FUNCTION void store_integer(void *data, element kind, int64_t i, uint64_t value) {
  switch (kind) {
    case ELEMENT_I64: static_cast<uint64_t *>(data)[i] = value; break;
    case ELEMENT_I32: static_cast<uint32_t *>(data)[i] = (uint32_t)value; break;
    case ELEMENT_BOOL: static_cast<uint8_t *>(data)[i] = value != 0; break;
    default: static_cast<uint8_t *>(data)[i] = (uint8_t)value;
  }
}

DEVICE_FUNCTION double load_real(const void *data, element kind, int64_t i) {
  if (kind == ELEMENT_F32) return static_cast<const float *>(data)[i];
  if (kind == ELEMENT_F64) return static_cast<const double *>(data)[i];
  return (double)load_integer(data, kind, i);
}

/* Whether 0 <= index < limit. If not, the host will hear of it under the number `check`. */
DEVICE_FUNCTION bool check_index(const kernel_buffers &b, int check, int64_t index, int64_t limit) {
  if (index >= 0 && index < limit) return true;
  if (atomicCAS(&b.fault->check, 0, check) == 0) b.fault->index = index;
  return false;
}

#endif
