/* The passes that follow once the cuts and the job order are chosen. */
#ifndef PASSES_COMPILE_STAGES_H
#define PASSES_COMPILE_STAGES_H

#include "ir/plan/plan.h"

/* Gives a plan that has its job lists its sub-programs, and verifies it. It releases `m`, a forward program
 * with its stages. `recomputes` has an entry per stage. */
void compile_stages(ps_plan *plan, module *m, const bool *recomputes);

#endif
