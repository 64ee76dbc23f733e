/* Keeps the files that a command writes out of checkpoints. */
#ifndef TOOLS_CLI_CHECKPOINT_PATHS_H
#define TOOLS_CLI_CHECKPOINT_PATHS_H

#include <stdbool.h>

/* Whether writing `path` would change what `checkpoints` names: one checkpoint, its index, or a folder of
 * them. Either may be NULL, or not exist yet. */
bool is_in_checkpoint(const char *path, const char *checkpoints);

#endif
