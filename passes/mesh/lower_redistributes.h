/* From moves between spreads to collectives. The pass is named `lower-reshards`. */
#ifndef PASSES_MESH_LOWER_REDISTRIBUTES_H
#define PASSES_MESH_LOWER_REDISTRIBUTES_H

#include "ir/module.h"

/* Replaces each `redistribute` by collectives. */
module *lower_redistributes(arena *store, const module *m);
/* For each value of a lowered program: whether all tp ranks hold the same. */
bool *find_shared_by_tp(arena *a, const module *m);

#endif
