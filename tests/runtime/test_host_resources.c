/* Control groups, read from a made-up /proc and /sys. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/system/host_resources.h"
#include "tests/support/support.h"

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

/* `files` has paths and contents in turn. */
static void expect_limits(const char *const *files, int64_t cores, int64_t memory) {
  char root[] = "/tmp/pipesplit-groups-XXXXXX", path[256];
  assert_non_null(mkdtemp(root));
  for (; *files; files += 2) {
    snprintf(path, sizeof path, "%s/%s", root, files[0]);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
      *slash = '\0';
      mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(files[1], file) >= 0 && fclose(file) == 0);
  }
  group_limits found = control_group_limits(root);
  nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  assert_int_equal(found.cores, cores);
  assert_int_equal(found.memory, memory);
}

static void the_tightest_group_on_the_way_counts(void **state) {
  (void)state;
  /* clang-format off */
  expect_limits((const char *[]){"proc/self/cgroup", "0::/job/step\n",
                                 "sys/fs/cgroup/job/step/memory.max", "max\n",
                                 "sys/fs/cgroup/job/step/cpu.max", "250000 100000\n",
                                 "sys/fs/cgroup/job/memory.max", "4096\n",
                                 "sys/fs/cgroup/job/cpu.max", "max 100000\n",
                                 "sys/fs/cgroup/other/memory.max", "1\n",
                                 "sys/fs/cgroup/memory.max", "8192\n", NULL}, 3, 4096);
  /* clang-format on */
}

static void a_container_of_version_1_has_its_group_at_the_top(void **state) {
  (void)state;
  /* clang-format off */
  expect_limits((const char *[]){"proc/self/cgroup", "4:memory:/docker/a\n1:cpu,cpuacct:/docker/a\n",
                                 "sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n",
                                 "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n",
                                 "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n", NULL}, 2, 4096);
  /* clang-format on */
  expect_limits((const char *[]){NULL}, INT64_MAX, INT64_MAX);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_tightest_group_on_the_way_counts),
                                     cmocka_unit_test(a_container_of_version_1_has_its_group_at_the_top)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
