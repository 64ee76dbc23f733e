/* A model's layers, as its parameters' names tell them: h3.fc.w and model.layers.3.mlp.weight are in layer 3.
 */
#ifndef PASSES_PLANNER_LAYERS_H
#define PASSES_PLANNER_LAYERS_H

#include "ir/module.h"

/* Other trainers can follow cuts between layers, so a cut inside one has to gain this much. */
#define GAIN_INSIDE_A_LAYER 1.01

/* For each op, whether it starts a layer, or what follows the last. NULL where there are no layers. */
bool *find_layer_starts(arena *a, const module *m);

/* Marks the stages of a model's program as `counts` says, which is ps_layout's `layers`. */
void mark_layers(arena *scratch, module *m, const char *counts, int stage_count);

#endif
