/* Tensor parallelism. */
#ifndef PASSES_MESH_SHARD_H
#define PASSES_MESH_SHARD_H

#include "ir/module.h"
#include "pipesplit/plan.h"

/* Whether `shard` would change the program. Fails for a program that has been sharded already. */
bool needs_sharding(const module *m, const ps_layout *layout);
/* Turns a forward program into the one that each tp rank runs, with `redistribute` ops where values move. */
module *shard(arena *store, const module *m, const ps_layout *layout);

#endif
