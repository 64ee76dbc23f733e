/* Which values of a forward program get a gradient. */
#ifndef PASSES_AUTODIFF_GRADIENT_FLOW_H
#define PASSES_AUTODIFF_GRADIENT_FLOW_H

#include "ir/module.h"

/* The program's `minimize`, or NULL; it fails on a second one. */
const op *find_minimize(const module *m);

/* For each value: whether it lies on a path of floats from a trainable parameter to the loss. */
bool *find_gradient_flow(arena *a, const module *m);

#endif
