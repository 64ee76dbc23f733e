/* How many threads a rank computes with, unless it is told. */
#ifndef RUNTIME_SYSTEM_RUN_CORES_H
#define RUNTIME_SYSTEM_RUN_CORES_H

/* At least 1. It counts the cores that this process may run on, within its container's quota. */
int share_of_cores(int ranks_on_host);

#endif
