/* From a whole program to a verified plan. */
#ifndef PASSES_DRIVER_COMPILE_H
#define PASSES_DRIVER_COMPILE_H

#include "ir/plan/plan.h"

/* Fails unless the module is a forward program in our dialect, with no messages and no generated ops. */
void require_forward_program(arena *a, const module *m);
/* What one process of the mesh runs, before it is cut. That may be the program itself. */
const module *prepare_program(arena *store, const module *program, const ps_layout *layout);
/* For a program that is known to be one, and may have the compiler's own names. The plan lives below `a`. */
ps_plan *compile_checked(arena *a, const module *program, const ps_layout *layout);

#endif
