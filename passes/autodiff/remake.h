/* Saving memory by making single values again in the backward pass, just before their first use. */
#ifndef PASSES_AUTODIFF_REMAKE_H
#define PASSES_AUTODIFF_REMAKE_H

#include "ir/module.h"
#include "pipesplit/plan.h"

/* Applies the layout's `selective_recompute` and `sequence_parallel` to a differentiated program. It returns
 * `m` if that has neither, and else releases it. */
module *remake_values(arena *store, module *m, const ps_layout *layout);

#endif
