/* A model's layers, as its parameters' names tell them: h3.fc.w and model.layers.3.mlp.weight are in layer 3.
 */
#ifndef PASSES_PLANNER_LAYERS_H
#define PASSES_PLANNER_LAYERS_H

#include "ir/module.h"

/* For each op, whether it starts a layer, or what follows the last. NULL where there are no layers. */
bool *find_layer_starts(arena *a, const module *m);

#endif
