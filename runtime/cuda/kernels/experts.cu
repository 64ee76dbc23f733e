#include "runtime/cuda/kernels/experts.h"
#include "runtime/cuda/kernels/threads.cuh"
#include "runtime/device/top_k.h"

/* -1 also for one that is out of range. */
DEVICE_FUNCTION int64_t slot_at(const kernel_buffers &b, const routing_settings &s, int64_t at) {
  int64_t slot = static_cast<const int64_t *>(b.data[1])[at];
  return slot != -1 && check_index(b, s.check, slot, s.experts * s.capacity) ? slot : -1;
}

DEVICE_FUNCTION float gate_at(const kernel_buffers &b, const routing_settings &s, int64_t at) {
  return s.gated ? (float)floats(b, 2)[at] : 1.0F;
}

KERNEL(choose_kernel, routing_settings) {
  int64_t *chosen = static_cast<int64_t *>(b.workspace);
  FOR_EACH_THREAD (token, s.tokens)
    choose_experts((floats(b, 0) + token * s.experts).all, s.experts, chosen + token * s.choices, s.choices);
}

/* The queue holds every token's first choice before any second choice. */
KERNEL(seat_kernel, routing_settings) {
  const int64_t *chosen = static_cast<const int64_t *>(b.workspace);
  FOR_EACH_BLOCK (expert, s.experts) {
    for (int64_t first = 0, seated = 0; first < s.tokens * s.choices; first += WARP) {
      int64_t turn = first + threadIdx.x, token = turn % s.tokens, at = token * s.choices + turn / s.tokens;
      bool own = turn < s.tokens * s.choices && chosen[at] == expert;
      unsigned found = __ballot_sync(ALL_LANES, own);
      int64_t place = seated + __popc(found & ((1U << threadIdx.x) - 1));
      seated += __popc(found);
      if (!own) continue;
      floats(b, 1)[at] = place < s.capacity ? (float)floats(b, 0)[token * s.experts + expert] : 0.0F;
      static_cast<int64_t *>(b.data[2])[at] = place < s.capacity ? expert * s.capacity + place : -1;
    }
  }
}

KERNEL(route_grad_kernel, routing_settings) {
  FOR_EACH_THREAD (i, s.tokens * s.experts) {
    float sum = 0;
    for (int64_t choice = 0; choice < s.choices; choice++) {
      int64_t at = i / s.experts * s.choices + choice, slot = slot_at(b, s, at);
      if (slot >= 0 && slot / s.capacity == i % s.experts) sum += floats(b, 0)[at];
    }
    floats(b, 2)[i] = sum;
  }
}

/* One thread makes all the additions to an element, in order, so a slot that is named twice needs no atomics.
 */
KERNEL(dispatch_kernel, routing_settings) {
  FOR_EACH_THREAD (i, s.owners * s.width) {
    int64_t owner = i / s.width, column = i % s.width;
    for (int64_t at = 0; at < s.tokens * s.choices; at++) {
      int64_t slot = slot_at(b, s, at);
      if (slot < 0 || (slot & (s.owners - 1)) != owner) continue;
      floats(b, 2 + s.gated)[slot * s.width + column] +=
          gate_at(b, s, at) * floats(b, 0)[at / s.choices * s.width + column];
    }
  }
}

KERNEL(combine_kernel, routing_settings) {
  FOR_EACH_THREAD (i, s.tokens * s.width) {
    float sum = 0;
    for (int64_t choice = 0; choice < s.choices; choice++) {
      int64_t at = i / s.width * s.choices + choice, slot = slot_at(b, s, at);
      if (slot >= 0) sum += gate_at(b, s, at) * floats(b, 0)[slot * s.width + i % s.width];
    }
    floats(b, 2 + s.gated)[i] = sum;
  }
}

KERNEL(combine_grad_gates_kernel, routing_settings) {
  FOR_EACH_BLOCK (at, s.tokens * s.choices) {
    int64_t slot = slot_at(b, s, at);
    float sum = 0;
    FOR_EACH_IN_BLOCK (i, slot < 0 ? 0 : s.width)
      sum += floats(b, 0)[slot * s.width + i] * floats(b, 2)[at / s.choices * s.width + i];
    sum = reduce_block(sum, plus());
    if (threadIdx.x == 0) floats(b, 3)[at] = sum;
  }
}
