#include "runtime/system/host_resources.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "ir/base/writer.h"

enum { PATH_ROOM = 2 * PATH_MAX };

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* The number at `position` among those on the file's first line; 0 where it is absent, or says "max". */
static int64_t read_number(const char *folder, const char *name, int position) {
  char path[PATH_ROOM + 32], line[64] = "", *next = line;
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int64_t number = 0;
  if (fgets(line, sizeof line, file))
    for (int i = 0; i <= position; i++) number = strtoll(next, &next, 10);
  fclose(file);
  return number;
}

static void narrow_cores(group_limits *limits, int64_t quota, int64_t period) {
  if (quota > 0 && period > 0) limits->cores = smaller(limits->cores, (quota - 1) / period + 1);
}

static void narrow_memory(group_limits *limits, int64_t bytes) {
  if (bytes > 0) limits->memory = smaller(limits->memory, bytes);
}

/* The files of version 2, then those of version 1. */
static void narrow_to_folder(group_limits *limits, const char *folder) {
  narrow_cores(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
  narrow_memory(limits, read_number(folder, "memory.max", 0));
  narrow_cores(limits, read_number(folder, "cpu.cfs_quota_us", 0),
               read_number(folder, "cpu.cfs_period_us", 0));
  narrow_memory(limits, read_number(folder, "memory.limit_in_bytes", 0));
}

/* A container may see its own group at the top, and so none of the folders on the way there. */
static void narrow_to_group(group_limits *limits, const char *root, const char *controllers, char *group) {
  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    char folder[PATH_ROOM];
    *end = '\0';
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
    narrow_to_folder(limits, folder);
  }
}

group_limits control_group_limits(const char *root) {
  group_limits limits = {INT64_MAX, INT64_MAX};
  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *groups = fopen(line, "re");
  if (!groups) return limits;
  while (fgets(line, sizeof line, groups)) { /* such as "4:memory:/slurm/job_7", or "0::/user.slice" */
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group) continue;
    *group++ = '\0';
    if (!*controllers || strstr(controllers, "cpu") || strstr(controllers, "memory"))
      narrow_to_group(&limits, root, controllers, group);
  }
  fclose(groups);
  return limits;
}

static void require_within(arena *a, int64_t bytes, int64_t most, const char *whose) {
  if (bytes > most)
    fail(a->context, PS_ERROR_MEMORY,
         "the run needs %s of memory, but %s %s. Use smaller micro-batches, or more hosts with --transport "
         "mpi",
         describe_bytes(a, bytes), whose, describe_bytes(a, most));
}

static int64_t limit_of_process(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX ? (int64_t)limit.rlim_cur : INT64_MAX;
}

int64_t host_memory(void) {
  struct sysinfo machine;
  int64_t memory = sysinfo(&machine) == 0 ? (int64_t)machine.totalram * machine.mem_unit : INT64_MAX;
  return smaller(memory, control_group_limits("").memory);
}

void require_host_memory(arena *a, int64_t own_bytes, int64_t host_bytes) {
  require_within(a, own_bytes, limit_of_process(RLIMIT_AS), "`ulimit -v` allows");
  require_within(a, own_bytes, limit_of_process(RLIMIT_DATA), "`ulimit -d` allows");
  struct sysinfo machine;
  if (sysinfo(&machine) != 0) return;
  int64_t swap = (int64_t)machine.totalswap * machine.mem_unit,
          memory = (int64_t)machine.totalram * machine.mem_unit;
  require_within(a, host_bytes, memory + swap, "this machine has");
  /* Each rank may have a group of its own. */
  require_within(a, own_bytes, host_memory() + swap, "its control group allows");
}
