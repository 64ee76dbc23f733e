/* Recomputation in a program that is differentiated already. */
#ifndef PASSES_CUTTING_REPEAT_H
#define PASSES_CUTTING_REPEAT_H

#include "ir/module.h"

/* Has each stage's backward pass run again the repeatable forward ops that it needs, each just before its
 * first use. So the ops that are not repeatable part a stage into runs, and it holds one run at a time.
 * `roles` and `stages` are replaced by those of the new module. */
const module *repeat_forward_ops(arena *store, const module *m, const role **roles, const int **stages);

#endif
