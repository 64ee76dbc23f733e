#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sched_getaffinity */
#include "runtime/run_cores.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* The number at `position` among those on the file's first line, or 0. */
static long read_number(const char *path, int position) {
  char line[64] = "", *next = line;
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  long number = 0;
  if (fgets(line, sizeof line, file))
    for (int i = 0; i <= position; i++) number = strtol(next, &next, 10);
  fclose(file);
  return number;
}

/* In cores; 0 where there is none. A container often sees all of its host's cores, but may use few. */
static long quota_of_container(void) {
  long quota = read_number("/sys/fs/cgroup/cpu.max", 0), period = read_number("/sys/fs/cgroup/cpu.max", 1);
  if (quota <= 0) {
    quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
    period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

int share_of_cores(int ranks_on_host) {
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  long quota = quota_of_container();
  if (quota && quota < cores) cores = quota;
  return cores > ranks_on_host ? (int)(cores / ranks_on_host) : 1;
}
