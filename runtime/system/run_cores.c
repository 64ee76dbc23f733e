#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sched_getaffinity */
#include "runtime/system/run_cores.h"

#include <sched.h>

#include "runtime/system/host_resources.h"

int share_of_cores(int ranks_on_host) {
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  /* A container often sees all of its host's cores, but may use few. */
  int64_t quota = control_group_limits("").cores;
  if (quota < cores) cores = quota;
  return cores > ranks_on_host ? (int)(cores / ranks_on_host) : 1;
}
