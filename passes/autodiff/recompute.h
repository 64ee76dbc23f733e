/* Trades time for memory. */
#ifndef PASSES_AUTODIFF_RECOMPUTE_H
#define PASSES_AUTODIFF_RECOMPUTE_H

#include "ir/module.h"

/* In a differentiated program, has the stages for which `stages` is true remake their forward values. */
module *recompute(arena *store, const module *m, const bool *stages);

#endif
