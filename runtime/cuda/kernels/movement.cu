#include "runtime/cuda/kernels/movement.h"
#include "runtime/cuda/kernels/threads.cuh"

DEVICE_FUNCTION uint64_t load_bits(const void *data, int size, int64_t i) {
  switch (size) {
    case 4: return static_cast<const uint32_t *>(data)[i];
    case 8: return static_cast<const uint64_t *>(data)[i];
    case 2: return static_cast<const uint16_t *>(data)[i];
    default: return static_cast<const uint8_t *>(data)[i];
  }
}

DEVICE_FUNCTION void store_bits(void *data, int size, int64_t i, uint64_t bits) {
  switch (size) {
    case 4: static_cast<uint32_t *>(data)[i] = (uint32_t)bits; break;
    case 8: static_cast<uint64_t *>(data)[i] = bits; break;
    case 2: static_cast<uint16_t *>(data)[i] = (uint16_t)bits; break;
    default: static_cast<uint8_t *>(data)[i] = (uint8_t)bits;
  }
}

KERNEL(fill_kernel, fill_settings) {
  FOR_EACH_THREAD (i, s.count) store_bits(b.data[0], s.size, i, s.bits);
}

KERNEL(copy_kernel, copy_settings) {
  FOR_EACH_THREAD (i, s.path.count) {
    offsets at = walk_to(s.path, i);
    if (s.size == sizeof(quad))
      static_cast<quad *>(b.data[1])[s.to + at.second] =
          static_cast<const quad *>(b.data[0])[s.from + at.first];
    else
      store_bits(b.data[1], s.size, s.to + at.second, load_bits(b.data[0], s.size, s.from + at.first));
  }
}

/* The square turns in shared memory, so that a warp both reads and writes neighbouring elements. */
KERNEL(transpose_kernel, transpose_settings) {
  __shared__ uint64_t square[WARP][WARP + 1]; /* the spare column spreads a column over the memory banks */
  int64_t down = (s.rows + WARP - 1) / WARP, across = (s.columns + WARP - 1) / WARP;
  int lane = threadIdx.x % WARP;
  FOR_EACH_BLOCK (item, s.stack.count * down * across) {
    offsets at = walk_to(s.stack, item / (down * across));
    int64_t top = item / across % down * WARP, left = item % across * WARP;
    for (int i = threadIdx.x / WARP; i < WARP; i += BLOCK / WARP)
      if (top + i < s.rows && left + lane < s.columns)
        square[i][lane] =
            load_bits(b.data[0], s.size, at.first + (top + i) * s.row_stride_in_x + left + lane);
    __syncthreads();
    for (int i = threadIdx.x / WARP; i < WARP; i += BLOCK / WARP)
      if (left + i < s.columns && top + lane < s.rows)
        store_bits(b.data[1], s.size, at.second + (left + i) * s.column_stride_in_y + top + lane,
                   square[lane][i]);
    __syncthreads();
  }
}

KERNEL(respace_kernel, respace_settings) {
  FOR_EACH_BLOCK (row, s.rows) {
    real_array x = floats(b, 0) + row * s.from_pitch, y = floats(b, 1) + row * s.to_pitch;
    for (int64_t i = threadIdx.x * PACK; i < s.width; i += blockDim.x * PACK)
      store_pack(y + i, load_pack(x + i, s.width - i), s.width - i);
  }
}
