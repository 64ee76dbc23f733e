/* A head whose logits are many becomes one op with its loss, which never holds them all. */
#ifndef PASSES_PRECISION_HEADS_H
#define PASSES_PRECISION_HEADS_H

#include "ir/module.h"

/* NULL where the forward program has no such head. */
module *fuse_heads(arena *store, const module *m);

#endif
