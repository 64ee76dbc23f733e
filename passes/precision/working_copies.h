/* The last changes to a differentiated program. None changes a bit of any result. */
#ifndef PASSES_PRECISION_WORKING_COPIES_H
#define PASSES_PRECISION_WORKING_COPIES_H

#include "ir/module.h"

/* Spells out the ops that stayed whole for their gradient's sake. Then each stage rounds the weights of its
 * bf16 products once a step, where each product would otherwise do so, and makes its bf16 norms and
 * activations again in backward, from what that needs anyway. It releases `m` if it makes another.
 */
module *add_working_copies(arena *store, module *m);

#endif
