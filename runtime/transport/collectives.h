/* Collectives made of a wire's transfers. Reductions combine in rank order, whatever the size and timing. */
#ifndef RUNTIME_TRANSPORT_COLLECTIVES_H
#define RUNTIME_TRANSPORT_COLLECTIVES_H

#include "runtime/transport/wire.h"

typedef struct collective_group {
  const int *members;
  int rank, size, channel;
} collective_group;

typedef struct collective_workspace collective_workspace;

collective_workspace *collective_workspace_new(arena *a, wire *w, int world_size);

/* Blocks until the collective is done, or the wire is aborted. Returns the transfer that failed, or NULL. */
const transfer *collective_run(collective_workspace *space, const collective_group *group,
                               const operation *o);

#endif
