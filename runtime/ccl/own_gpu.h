/* NCCL cannot have two ranks on one GPU, and says so only in its own log. */
#ifndef RUNTIME_CCL_OWN_GPU_H
#define RUNTIME_CCL_OWN_GPU_H

#include "runtime/transport/transport.h"

/* Every rank calls it, with its GPU selected. Rank 0 fails if two have the same, and names them. */
void require_own_gpus(arena *a, const transport_host *host);

#endif
