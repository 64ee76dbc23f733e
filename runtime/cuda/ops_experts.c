/* Routing tokens to experts and back. */
#include "ir/ops/routing.h"
#include "runtime/cuda/kernels/experts.h"
#include "runtime/cuda/ops.h"

static routing_settings routing_of(op_builder *b) {
  routing_geometry g = routing_geometry_of(b->m, b->o);
  routing_settings s = {g.tokens, g.choices, g.experts, g.capacity, g.width, b->o->arg_count == 3, 0, 1};
  if (b->o->kind != OP_ROUTE) s.check = add_index_check(b, 1, "slot", "slots", g.experts * g.capacity);
  return s;
}

void build_route(op_builder *b) {
  routing_settings s = routing_of(b);
  reserve_workspace(b, s.tokens * s.choices * (int64_t)sizeof(int64_t));
  ADD_KERNEL(b, choose_kernel, thread_each(s.tokens), s);
  ADD_KERNEL(b, seat_kernel, ((grid){s.experts, WARP}), s);
}

void build_route_grad(op_builder *b) {
  routing_settings s = routing_of(b);
  ADD_KERNEL(b, route_grad_kernel, thread_each(s.tokens * s.experts), s);
}

void build_dispatch(op_builder *b) {
  enum { MOST_THREADS = 1 << 16 }; /* each reads all the slots */
  routing_settings s = routing_of(b);
  while (s.owners * s.width < MOST_THREADS && 4 * s.owners < s.experts * s.capacity) s.owners *= 2;
  add_fill(b, 0);
  ADD_KERNEL(b, dispatch_kernel, thread_each(s.owners * s.width), s);
}

void build_combine(op_builder *b) {
  routing_settings s = routing_of(b);
  ADD_KERNEL(b, combine_kernel, thread_each(s.tokens * s.width), s);
}

void build_combine_grad_gates(op_builder *b) {
  routing_settings s = routing_of(b);
  ADD_KERNEL(b, combine_grad_gates_kernel, block_each(s.tokens * s.choices, s.width), s);
}
