/* The sizes of route, dispatch, combine and their gradients: one reading, for the kernels of every device. */
#ifndef IR_OPS_ROUTING_H
#define IR_OPS_ROUTING_H

#include "ir/module.h"

typedef struct routing_geometry {
  int64_t tokens, choices; /* the slots, as a matrix */
  int64_t experts, capacity;
  int64_t width; /* of a token; 0 for route and its gradient */
} routing_geometry;

routing_geometry routing_geometry_of(const module *m, const op *o);

#endif
