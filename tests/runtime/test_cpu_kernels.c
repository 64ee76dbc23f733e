#include <stdlib.h>
#include <string.h>

#include "runtime/cpu/device.h"
#include "runtime/cpu/instruction_sets.h"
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
  if (!instruction_set_named(*state)) skip();
  setenv("PIPESPLIT_CPU", *state, 1);
  expect_success(check_instruction_set, NULL);
}

extern const word_routines emulated_pairs, emulated_tiles;
static const word_routines *tried;

static device *open_with_words(arena *a, int ordinal, int threads) {
  device *d = cpu_device_table.open(a, ordinal, threads);
  cpu_of(d)->words = tried;
  return d;
}

static void check_words(arena *a, __attribute__((unused)) void *data) {
  device_table table = cpu_device_table;
  table.open = open_with_words;
  for (const kernel_case *c = kernel_cases; c < kernel_cases + kernel_case_count; c++) {
    if (strncmp(c->text, "linear", 6) != 0 && !strstr(c->text, "matmul") && !strstr(c->text, "attention"))
      continue;
    kernel_case narrow = strstr(c->text, "bf16") ? *c : in_bf16(a, *c);
    if (check_kernel(a, (kernel_trial){&table, 1, 0}, &narrow) !=
        check_kernel(a, (kernel_trial){&table, 3, 24}, &narrow))
      fail_msg("%s: threads or addresses change the bits", narrow.text);
  }
}

static void emulated_products_match(void **state) {
  unsetenv("PIPESPLIT_CPU");
  tried = *state;
  expect_success(check_words, NULL);
}

static void real_products_match(void **state) {
  if (!instruction_set_named(*state)) skip();
  emulated_products_match((void *[]){(void *)instruction_set_named(*state)->words});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      {.name = "portable", .test_func = kernels_match_the_reference, .initial_state = "portable"},
      {.name = "avx2", .test_func = kernels_match_the_reference, .initial_state = "avx2"},
      {.name = "avx512", .test_func = kernels_match_the_reference, .initial_state = "avx512"},
      {.name = "avx512bf16", .test_func = real_products_match, .initial_state = "avx512bf16"},
      {.name = "amx", .test_func = real_products_match, .initial_state = "amx"},
      {.name = "avx512bf16, emulated",
       .test_func = emulated_products_match,
       .initial_state = (void *)&emulated_pairs},
      {.name = "amx, emulated",
       .test_func = emulated_products_match,
       .initial_state = (void *)&emulated_tiles}};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
