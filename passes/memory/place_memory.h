/* Gives every value of a rank its place in the arena. */
#ifndef PASSES_MEMORY_PLACE_MEMORY_H
#define PASSES_MEMORY_PLACE_MEMORY_H

#include "ir/base/memory_map.h"
#include "ir/plan/shared_names.h"

/* The map lives with the plan. It is NULL where a size is unknown, or where one name stands for two values.
 * The rank's jobs and names must have been verified. */
const memory_map *place_memory(ps_plan *plan, const rank_plan *rank, const shared_names *names);

/* A frame's users, as a chain that frames with the same first users share. */
typedef struct frame_user {
  int program;
  bool sends;
  int earlier; /* the next link; 0 ends the chain */
} frame_user;

/* Fixes where sends are awaited, and places the copies of the frames over the job list, above `base`.
 * `chains[frame]` is the frame's first link in `users`. */
void place_frames(arena *scratch, ps_plan *plan, const rank_plan *rank, memory_map *map,
                  const frame_user *users, const int *chains, int64_t base);

#endif
