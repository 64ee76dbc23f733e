/* From one program with stages to one program per rank. */
#ifndef PASSES_SPLIT_MESSAGES_H
#define PASSES_SPLIT_MESSAGES_H

#include "ir/plan/plan.h"

/* One program per rank of the plan, with the sends and receives that join them. `m` has all its stages and
 * roles. */
module **insert_messages(arena *store, const module *m, const ps_plan *plan);

#endif
