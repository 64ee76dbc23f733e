/* What a layout changes in the program itself. */
#ifndef PASSES_DRIVER_FIT_PROGRAM_H
#define PASSES_DRIVER_FIT_PROGRAM_H

#include "ir/module.h"
#include "pipesplit/plan.h"

/* The program with a model's open sizes filled in and with the layout's `optimizer`; that may be `m` itself.
 */
const module *fit_program(arena *store, const module *m, const ps_layout *given);

#endif
