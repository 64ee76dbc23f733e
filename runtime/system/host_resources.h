/* What the machine, a control group and ulimit allow this process. */
#ifndef RUNTIME_SYSTEM_HOST_RESOURCES_H
#define RUNTIME_SYSTEM_HOST_RESOURCES_H

#include "ir/base/context.h"

/* The tightest of the process's control group and of those above it; INT64_MAX for none. */
typedef struct group_limits {
  int64_t cores, memory;
} group_limits;

/* `root` is the folder that holds proc and sys: "" for this machine's. */
group_limits control_group_limits(const char *root);

/* In bytes, without swap, and within its control group. */
int64_t host_memory(void);

/* Fails unless arenas of `own_bytes` fit in this process, and those of `host_bytes` on this machine. */
void require_host_memory(arena *a, int64_t own_bytes, int64_t host_bytes);

#endif
