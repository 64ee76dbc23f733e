/* Threads that share out numbered items. */
#ifndef RUNTIME_CPU_POOL_H
#define RUNTIME_CPU_POOL_H

#include <stdint.h>

#include "ir/base/arena.h"

typedef struct pool pool;
typedef void pool_function(const void *context, int thread, int64_t first, int64_t end);

/* `threads` counts the caller, which is thread 0. The others end when `a` is freed. */
pool *pool_open(arena *a, int threads);
/* Covers the items from 0 to `items` with calls of `function`, and returns when all are done. */
void pool_run(pool *p, pool_function *function, const void *context, int64_t items);

#endif
