#include <stdlib.h>

#include "runtime/cpu/routines.h"
#include "tests/support/kernel_suite.h"
#include "tests/support/support.h"

/* The second pass moves the buffers as well as adding threads; neither may change a bit. */
static void check_instruction_set(arena *a, __attribute__((unused)) void *data) {
  const device_table *cpu = device_table_named(a, "cpu");
  const uint64_t *alone = check_all_kernels(a, (kernel_trial){cpu, 1, 0});
  const uint64_t *together = check_all_kernels(a, (kernel_trial){cpu, 3, 24});
  for (int i = 0; i < kernel_case_count; i++)
    if (alone[i] != together[i]) fail_msg("%s: threads or addresses change the bits", kernel_cases[i].text);
}

static void kernels_match_the_reference(void **state) {
  if (!cpu_routines_named(*state)) skip();
  setenv("PIPESPLIT_CPU", *state, 1);
  expect_success(check_instruction_set, NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      {.name = "portable", .test_func = kernels_match_the_reference, .initial_state = "portable"},
      {.name = "avx2", .test_func = kernels_match_the_reference, .initial_state = "avx2"},
      {.name = "avx512", .test_func = kernels_match_the_reference, .initial_state = "avx512"}};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
