/* The last step of every way to a plan. */
#ifndef PASSES_COMPILE_PROVE_H
#define PASSES_COMPILE_PROVE_H

#include "ir/plan/plan.h"

/* Places each rank's memory, has the verifier check the whole, and returns what was proved. */
const char *prove_plan(ps_plan *plan);

/* Fails if a rank of a verified plan needs more than the layout allows. */
void require_memory_limit(const ps_plan *plan);

#endif
