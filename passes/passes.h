/* The passes from module to module. Each builds its result in `store`, and leaves its input as it is. */
#ifndef PASSES_PASSES_H
#define PASSES_PASSES_H

#include "ir/plan/plan.h"

/* Casts the arguments of ops with TRAIT_PROMOTES to their result's element type. */
module *promote(arena *store, const module *m);
bool needs_promotion(const module *m);

/* Whether `shard` would change the program. Fails for a program that has been sharded already. */
bool needs_sharding(const module *m, const ps_layout *layout);
/* Turns a forward program into the one that each tp rank runs, with `redistribute` ops where values move. */
module *shard(arena *store, const module *m, const ps_layout *layout);
bool has_experts(const module *m);
/* Divides the parameters marked `experts` among the replicas, and sends the tokens to them. After `shard`. */
module *spread_experts(arena *store, const module *m, const ps_layout *layout);
/* Replaces each `redistribute` by collectives. */
module *lower_reshards(arena *store, const module *m);
/* For each value of a lowered program: whether all tp ranks hold the same. */
bool *find_shared_by_tp(arena *a, const module *m);

/* Gives every op of a forward program its stage: by the marks if they give `stage_count` stages, else by
 * estimated cost. */
module *partition(arena *store, const module *m, const ps_layout *layout, int stage_count);

/* Replaces `minimize` by the backward pass and the optimizer, and gives every op its role. A generated op has
 * the stage and origin of the op that it was made for. The arithmetic does not depend on the stages.
 * Of the layout, only its mesh counts. */
module *differentiate(arena *store, const module *m, const ps_layout *layout);

/* In a differentiated program, has the stages for which `stages` is true remake their forward values. */
module *recompute(arena *store, const module *m, const bool *stages);

/* Each op's role: as given, completed from its neighbours, or inferred where no op has one. */
role *find_roles(arena *a, const module *m);
module *tag_roles(arena *store, const module *m);

/* One program per rank of the plan, with the sends and receives that join them. `m` has all its stages and
 * roles. */
module **insert_messages(arena *store, const module *m, const ps_plan *plan);

/* A copy, with the same numbers for ops and values. */
module *copy_module(arena *store, const module *m);

#endif
