/* Rounds in which groups of ranks can all work at once. */
#ifndef RUNTIME_RESTORE_ROUNDS_H
#define RUNTIME_RESTORE_ROUNDS_H

#include "ir/base/arena.h"
#include "pipesplit/checkpoint.h"

/* The round of each group, from 0: groups that share a rank get different ones. It colours their conflict
 * graph by DSATUR (Brelaz, "New methods to color the vertices of a graph", 1979). */
const int *assign_rounds(arena *a, const ps_rank_list *groups, int count, int rank_count);

#endif
