/* Expert parallelism. */
#ifndef PASSES_MESH_SPREAD_EXPERTS_H
#define PASSES_MESH_SPREAD_EXPERTS_H

#include "ir/module.h"
#include "pipesplit/plan.h"

bool has_experts(const module *m);
/* Divides the parameters marked `experts` among the replicas, and sends the tokens to them. After `shard`. */
module *spread_experts(arena *store, const module *m, const ps_layout *layout);

#endif
