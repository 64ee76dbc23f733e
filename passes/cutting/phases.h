/* Which ops of a whole, differentiated program are its forward pass, its backward pass and its optimizer. */
#ifndef PASSES_CUTTING_PHASES_H
#define PASSES_CUTTING_PHASES_H

#include "ir/dialect.h"
#include "ir/module.h"

/* False for a program that has messages or accumulators, and so is one rank's. */
bool is_whole_graph(const module *m);
/* Whether it updates a parameter itself, rather than through `minimize`. */
bool is_differentiated(arena *a, const module *m);

/* By its role marks, or else by data flow. What follows a gradient's last use of an activation, such as
 * clipping, belongs to the optimizer, and so sees the mean over the micro-batches. */
role *find_phases(arena *a, const module *m);

/* An op that each rank can run for itself: a constant, or data. */
static inline bool is_made_at_use(const module *m, const op *o) {
  return !o->arg_count && o->result_count == 1 && !m->dialect->persists(m, o->first_result) &&
         (!module_is_native(m) || o->kind != OP_OPAQUE);
}

static inline bool is_stored(const module *m, const op *o) {
  return !o->arg_count && o->result_count && m->dialect->persists(m, o->first_result);
}

#endif
