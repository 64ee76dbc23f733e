/* Gives every value of a rank its place in the arena. */
#ifndef PASSES_MEMORY_PLACE_MEMORY_H
#define PASSES_MEMORY_PLACE_MEMORY_H

#include "ir/base/memory_map.h"
#include "ir/plan/shared_names.h"

/* The map lives with the plan. It is NULL where a size is unknown, or where one name stands for two values.
 * The rank's jobs and names must have been verified. */
const memory_map *place_memory(ps_plan *plan, const rank_plan *rank, const shared_names *names);

/* The sub-programs that touch a value, as a chain that values with the same first users share. */
typedef struct frame_user {
  int program;
  bool sends;
  int earlier; /* the next link; 0 ends the chain */
} frame_user;

typedef struct kept_value {
  int group;
  int64_t bytes; /* aligned */
  slot *slot;    /* to fill in */
} kept_value;

/* The values that one job leaves for another, in groups that have the same users and so the same lifetime. */
typedef struct kept_groups {
  const frame_user *users;
  int *chains; /* for each group, its first link in `users` */
  kept_value *values;
  int group_count, value_count;
} kept_groups;

/* Fixes where sends are awaited, and places the values clear of the scratch that each job uses. The map's
 * `live_bytes` then count only these values. */
void place_frames(arena *scratch, ps_plan *plan, const rank_plan *rank, memory_map *map, kept_groups *kept,
                  const int64_t *scratch_of_job);

#endif
