#include "runtime/cuda/kernels/rows.h"
#include "runtime/cuda/kernels/sums.h"
#include "runtime/cuda/kernels/threads.cuh"

DEVICE_FUNCTION void add_term(const kernel_buffers &b, const sum_settings &s, int64_t at, int64_t term,
                              double &total) {
  double x = load_number(b.data[0], s.from, at);
  if (s.term == TERM_SQUARE) x *= x;
  if (s.term == TERM_NORMALIZED) {
    row_moments row = static_cast<const row_moments *>(b.workspace)[term];
    x *= (floats(b, 2)[at] - row.mean) * row.scale;
  }
  total += x;
}

DEVICE_FUNCTION void add_term(const kernel_buffers &b, const sum_settings &s, int64_t at, int64_t,
                              uint64_t &total) {
  total += load_integer(b.data[0], s.from, at);
}

DEVICE_FUNCTION void store_sum(const kernel_buffers &b, const sum_settings &s, int64_t sum, double total) {
  total /= s.divisor;
  if (s.to == DTYPE_F64)
    doubles(b, 1)[sum] = b.accumulate ? doubles(b, 1)[sum] + total : total;
  else
    floats(b, 1)[sum] = b.accumulate ? floats(b, 1)[sum] + (float)total : (float)total;
}

DEVICE_FUNCTION void store_sum(const kernel_buffers &b, const sum_settings &s, int64_t sum, uint64_t total) {
  store_integer(b.data[1], s.to, sum, total);
}

template <class T>
DEVICE_FUNCTION T &slice_total(const kernel_buffers &b, const sum_settings &s, int64_t sum, int64_t slice) {
  return reinterpret_cast<T *>(static_cast<char *>(b.workspace) +
                               s.totals_offset)[slice * s.sums.count + sum];
}

template <class T>
DEVICE_FUNCTION void store_slice(const kernel_buffers &b, const sum_settings &s, int64_t sum, int64_t slice,
                                 T total) {
  if (s.slices == 1)
    store_sum(b, s, sum, total);
  else
    slice_total<T>(b, s, sum, slice) = total;
}

/* Every step-th term of the slice, from its first-th. */
template <class T>
DEVICE_FUNCTION T sum_share(const kernel_buffers &b, const sum_settings &s, int64_t sum, int64_t slice,
                            int first, int step) {
  int64_t start = walk_to(s.sums, sum).first, end = smaller((slice + 1) * s.slice_length, s.terms.count);
  T total = 0;
  for (int64_t term = slice * s.slice_length + first; term < end; term += step)
    add_term(b, s, start + walk_to(s.terms, term).first, term, total);
  return total;
}

template <class T>
DEVICE_FUNCTION void sum_along(const kernel_buffers &b, const sum_settings &s) {
  FOR_EACH_BLOCK (item, s.sums.count * s.slices) {
    int64_t sum = item / s.slices, slice = item % s.slices;
    T total = reduce_block(sum_share<T>(b, s, sum, slice, threadIdx.x, blockDim.x), plus());
    if (threadIdx.x == 0) store_slice(b, s, sum, slice, total);
  }
}

template <class T>
DEVICE_FUNCTION void sum_across(const kernel_buffers &b, const sum_settings &s) {
  __shared__ T shares[BLOCK / WARP][WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  int64_t groups = (s.sums.count + WARP - 1) / WARP;
  FOR_EACH_BLOCK (item, groups * s.slices) {
    int64_t sum = item % groups * WARP + lane, slice = item / groups;
    if (sum < s.sums.count) shares[warp][lane] = sum_share<T>(b, s, sum, slice, warp, warps);
    __syncthreads();
    if (warp == 0 && sum < s.sums.count) {
      T total = 0;
      for (int i = 0; i < warps; i++) total += shares[i][lane];
      store_slice(b, s, sum, slice, total);
    }
    __syncthreads();
  }
}

template <class T>
DEVICE_FUNCTION void sum_slices(const kernel_buffers &b, const sum_settings &s) {
  FOR_EACH_THREAD (sum, s.sums.count) {
    T total = 0;
    for (int64_t slice = 0; slice < s.slices; slice++) total += slice_total<T>(b, s, sum, slice);
    store_sum(b, s, sum, total);
  }
}

KERNEL(sum_along_kernel, sum_settings) {
  s.to > DTYPE_I64 ? sum_along<double>(b, s) : sum_along<uint64_t>(b, s);
}
KERNEL(sum_across_kernel, sum_settings) {
  s.to > DTYPE_I64 ? sum_across<double>(b, s) : sum_across<uint64_t>(b, s);
}
KERNEL(sum_columns_kernel, sum_settings) {
  __shared__ double shares[BLOCK / WARP][PACK][WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  int64_t width = s.sums.count, groups = (width + WARP * PACK - 1) / (WARP * PACK);
  FOR_EACH_BLOCK (item, groups * s.slices) {
    int64_t first = (item % groups * WARP + lane) * PACK, slice = item / groups;
    int64_t end = first < width ? smaller((slice + 1) * s.slice_length, s.terms.count) : 0;
    double totals[PACK] = {};
    for (int64_t row = slice * s.slice_length + warp; row < end; row += BLOCK / WARP) {
      pack terms = load_pack(floats(b, 0) + (row * width + first), PACK);
      if (s.term == TERM_NORMALIZED) {
        row_moments m = static_cast<const row_moments *>(b.workspace)[row];
        pack x = load_pack(floats(b, 2) + (row * width + first), PACK);
        FOR_PACK(j) totals[j] += (double)terms.at[j] * ((x.at[j] - m.mean) * m.scale);
      } else {
        FOR_PACK(j) totals[j] += terms.at[j];
      }
    }
    FOR_PACK(j) shares[warp][j][lane] = totals[j];
    __syncthreads();
    static_assert(BLOCK / WARP == PACK, "each warp finishes one element of each pack");
    double total = 0;
    for (int i = 0; i < BLOCK / WARP; i++) total += shares[i][warp][lane];
    if (first < width) store_slice(b, s, first + warp, slice, total);
    __syncthreads();
  }
}

KERNEL(sum_slices_kernel, sum_settings) {
  s.to > DTYPE_I64 ? sum_slices<double>(b, s) : sum_slices<uint64_t>(b, s);
}
