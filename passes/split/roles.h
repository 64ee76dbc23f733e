/* Which ops are forward, backward and optimizer. */
#ifndef PASSES_SPLIT_ROLES_H
#define PASSES_SPLIT_ROLES_H

#include "ir/module.h"

/* Each op's role: as given, completed from its neighbours, or inferred where no op has one. */
role *find_roles(arena *a, const module *m);
module *tag_roles(arena *store, const module *m);

/* The op that starts a Paddle program's backward pass, with ones like the loss; or NO_OP. The forward pass
 * may have such ops too, but they come earlier, and their operands have other uses. */
int paddle_find_seed(arena *a, const module *m);

#endif
