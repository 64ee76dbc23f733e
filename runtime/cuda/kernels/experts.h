/* Routing tokens to experts and back. A slot is expert * capacity + place, or -1 for a dropped token. */
#ifndef RUNTIME_CUDA_KERNELS_EXPERTS_H
#define RUNTIME_CUDA_KERNELS_EXPERTS_H

#include "runtime/cuda/kernels/kernel.h"

typedef struct routing_settings {
  int64_t tokens, choices, experts, capacity, width;
  bool gated;
  int check;
  int64_t owners; /* of dispatch's slots; a power of two */
} routing_settings;

/* scores. A thread takes a token, and leaves its experts in the workspace. */
KERNEL_SIGNATURE(choose_kernel, routing_settings);
/* scores, gates, slots. A block is one warp, and seats those who chose one expert. */
KERNEL_SIGNATURE(seat_kernel, routing_settings);
/* dgates, slots, dscores. A thread takes a score. */
KERNEL_SIGNATURE(route_grad_kernel, routing_settings);
/* x, slots, gates if it is gated, the buffer, which it adds to. A thread takes a column of one owner's slots.
 */
KERNEL_SIGNATURE(dispatch_kernel, routing_settings);
/* the buffer, slots, gates if it is gated, y. A thread takes an element of y. */
KERNEL_SIGNATURE(combine_kernel, routing_settings);
/* the buffer, slots, dy, dgates. A block takes a gate. */
KERNEL_SIGNATURE(combine_grad_gates_kernel, routing_settings);

#endif
