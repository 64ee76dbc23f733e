/* What the two ways to a plan share: from a whole program, and from one rank's. */
#ifndef PASSES_COMPILE_H
#define PASSES_COMPILE_H

#include "ir/plan.h"

/* Fails unless the module is a forward program in our dialect, with no messages and no generated ops. */
void require_forward_program(const module *m);

/* The verified plan of pipeline rank `rank`, in a new arena below `parent`. */
ps_plan *compile_rank(arena *parent, const module *m, const ps_layout *layout, int rank);

/* Fails if a rank of a verified plan needs more than the layout allows. */
void require_memory_limit(const ps_plan *plan);

#endif
