/* From a whole program to a verified plan. */
#ifndef PASSES_DRIVER_COMPILE_H
#define PASSES_DRIVER_COMPILE_H

#include "ir/plan/plan.h"

/* Fails unless the module is a forward program in our dialect, with no messages and no generated ops. */
void require_forward_program(const module *m);

#endif
