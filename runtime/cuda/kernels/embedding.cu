#include "runtime/cuda/kernels/embedding.h"
#include "runtime/cuda/kernels/threads.cuh"

/* The table's row for a lookup, or -1 where it has none. */
DEVICE_FUNCTION int64_t held_row(const kernel_buffers &b, const embedding_settings &s, int64_t lookup) {
  int64_t id = load_integer(b.data[1], s.ids, lookup);
  return check_index(b, s.check, id, s.limit) && id >= s.first && id - s.first < s.rows ? id - s.first : -1;
}

KERNEL(embedding_kernel, embedding_settings) {
  FOR_EACH_BLOCK (lookup, s.lookups) {
    int64_t id = held_row(b, s, lookup);
    real_array y = floats(b, 2) + lookup * s.width;
    FOR_EACH_IN_BLOCK (i, s.width) y[i] = id >= 0 ? (float)floats(b, 0)[id * s.width + i] : 0.0F;
  }
}

/* Row r belongs to owner r % owners, which goes through all ids in order and adds those that are its own. So
 * one thread makes all the additions to an element, in the order of the ids, and needs no atomics. */
KERNEL(embedding_grad_kernel, embedding_settings) {
  FOR_EACH_BLOCK (item, (s.width + EMBEDDING_STRIP - 1) / EMBEDDING_STRIP * s.owners) {
    int64_t owner = item % s.owners, left = item / s.owners * EMBEDDING_STRIP;
    int64_t right = smaller(left + EMBEDDING_STRIP, s.width);
    for (int64_t first = 0; first < s.lookups; first += WARP) {
      bool own = false;
      if (first + threadIdx.x < s.lookups) {
        int64_t id = held_row(b, s, first + threadIdx.x);
        own = id >= 0 && (id & (s.owners - 1)) == owner;
      }
      for (unsigned found = __ballot_sync(ALL_LANES, own); found; found &= found - 1) {
        int64_t lookup = first + __ffs(found) - 1;
        real_array row = floats(b, 2) + held_row(b, s, lookup) * s.width;
        for (int64_t i = left + threadIdx.x; i < right; i += WARP)
          row[i] += floats(b, 0)[lookup * s.width + i];
      }
    }
  }
}
