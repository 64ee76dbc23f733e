/* The costs per op that `profile` writes and `split --costs` reads: docs/planning.md. */
#ifndef PASSES_COSTS_PROFILE_FILE_H
#define PASSES_COSTS_PROFILE_FILE_H

#include "passes/costs/estimate.h"

/* `times` has an entry for each of the program's ops. */
void write_profile(writer *out, const module *program, const op_costs *times, link_costs link,
                   const char *device);

/* Fills in `times` for the ops of `m`, which is the measured program or one made from it. */
void read_profile(arena *scratch, const char *path, const module *m, op_costs *times, link_costs *link);

#endif
