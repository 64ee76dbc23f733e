/* Mixed element types, made explicit. */
#ifndef PASSES_AUTODIFF_PROMOTE_H
#define PASSES_AUTODIFF_PROMOTE_H

#include "ir/module.h"

/* Casts the arguments of ops with TRAIT_PROMOTES to their result's element type. */
module *promote(arena *store, const module *m);
bool needs_promotion(const module *m);

/* Appends the ops that spell `o`. `map` is as for module_copy_op. */
void copy_decomposed(arena *scratch, module *out, const module *m, const op *o, int *map);

#endif
