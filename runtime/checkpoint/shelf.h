/* A shelf: a folder of checkpoints, each a folder named step-N. One is written as step-N.partial and then
 * renamed, and is renamed again before it is removed. So whenever the process dies, each step-N is whole. */
#ifndef RUNTIME_CHECKPOINT_SHELF_H
#define RUNTIME_CHECKPOINT_SHELF_H

#include "ir/base/context.h"

enum { NO_CHECKPOINT = -1 };

/* The checkpoint that `path` stands for: itself, that of an index, or the newest on a shelf. Or NULL. */
const char *find_checkpoint(arena *a, const char *path);
/* The same, but it fails where there is none. */
const char *need_checkpoint(arena *a, const char *path);

/* Makes the shelf if need be, keeps other writers off it until `a` is freed, and clears away what killed ones
 * have left. Returns the newest step there, or NO_CHECKPOINT. The functions below are for its claimant. */
int64_t shelf_claim(arena *a, const char *shelf);

/* Where the checkpoint of this step is written. Any rank may ask. */
const char *shelf_draft_path(arena *a, const char *shelf, int64_t step);
/* Makes that folder. It is removed when `a` is freed, unless it has been published. */
const char *shelf_begin(arena *a, const char *shelf, int64_t step);
/* The draft's files must have been synced. */
void shelf_publish(arena *a, const char *shelf, int64_t step);
/* Removes all but the newest `keep`. */
void shelf_prune(arena *a, const char *shelf, int keep);

#endif
