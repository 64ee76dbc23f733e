/* Which values are bf16. This is settled on the forward program before it is cut, and each gradient has its
 * value's type, so every layout rounds at the same places. */
#ifndef PASSES_PRECISION_PRECISION_H
#define PASSES_PRECISION_PRECISION_H

#include "ir/module.h"
#include "pipesplit/plan.h"

/* Whether the layout asks for bf16, or the program trains a parameter of 16 bits. */
bool needs_mixed_precision(const module *m, const ps_layout *layout);
/* Such a parameter becomes its f32 master. Takes a program whose types are promoted. */
module *mix_precision(arena *store, const module *m, const ps_layout *layout);

#endif
