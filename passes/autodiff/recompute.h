/* Trades time for memory. */
#ifndef PASSES_AUTODIFF_RECOMPUTE_H
#define PASSES_AUTODIFF_RECOMPUTE_H

#include "ir/module.h"

/* In a differentiated program, has the stages for which `stages` is true remake their forward values. */
module *recompute(arena *store, const module *m, const bool *stages);

/* Appends a forward op of `m` to the backward pass. From here on `map` leads to the copy: earlier stages,
 * whose backward ops follow, cannot use this stage's values. */
void copy_into_backward(module *out, const module *m, const op *o, int *map, const char *suffix);

#endif
