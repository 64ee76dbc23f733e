/* What the two ways to a plan share: from a whole program, and from one rank's. */
#ifndef PASSES_DRIVER_COMPILE_H
#define PASSES_DRIVER_COMPILE_H

#include "ir/plan/plan.h"

/* Fails unless the module is a forward program in our dialect, with no messages and no generated ops. */
void require_forward_program(const module *m);

/* The verified plan of pipeline rank `rank`, in a new arena below `parent`. */
ps_plan *compile_rank(arena *parent, const module *m, const ps_layout *layout, int rank);

/* Gives a plan that has its job lists its sub-programs, and verifies it. It releases `m`, a forward program
 * with its stages. `recomputes` has an entry per stage. */
void compile_stages(ps_plan *plan, module *m, const bool *recomputes);

/* Fails if a rank of a verified plan needs more than the layout allows. */
void require_memory_limit(const ps_plan *plan);

#endif
