/* From a forward program to a training step. */
#ifndef PASSES_AUTODIFF_DIFFERENTIATE_H
#define PASSES_AUTODIFF_DIFFERENTIATE_H

#include "ir/module.h"
#include "pipesplit/plan.h"

/* Replaces `minimize` by the backward pass and the optimizer, and gives every op its role. A generated op has
 * the stage and origin of the op that it was made for. The arithmetic does not depend on the stages.
 * Of the layout, only its mesh counts. */
module *differentiate(arena *store, const module *m, const ps_layout *layout);

#endif
