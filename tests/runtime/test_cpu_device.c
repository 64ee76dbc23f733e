/* What the CPU device promises beyond right answers. */
#include <dirent.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cpu/instruction_sets.h"
#include "tests/support/kernel_suite.h"
#include "tests/support/support.h"

static const char *const instruction_sets[] = {"portable", "avx2", "avx512"};

static device *open_cpu(arena *a, const char *set, int threads) {
  setenv("PIPESPLIT_CPU", set, 1);
  return device_table_named(a, "cpu")->open(a, 0, threads);
}

static kernel prepare(device *d, const char *text) {
  const module *m = kernel_module(d->arena, text);
  return d->table->prepare(d, m, &m->ops[m->op_count - 1]);
}

static int thread_count(void) {
  DIR *tasks = opendir("/proc/self/task");
  if (!tasks) return -1;
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

/* It must come first, while OpenBLAS is not yet loaded. */
ARENA_TEST(the_matrix_library_starts_no_threads) {
  int before = thread_count();
  const device *d = open_cpu(a, "portable", 1);
  assert_non_null(strstr(d->kind, "OpenBLAS"));
  assert_non_null(strstr(d->kind, "core "));
  assert_int_equal(thread_count(), before);
}

static double exact(map_kind kind, double x) {
  if (kind == MAP_TANH) return tanh(x);
  if (kind == MAP_GELU) return x * erfc(-x / sqrt(2)) / 2;
  return x / (1 + exp(kind == MAP_SILU ? -x : -2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

/* Relative, so that small results count too. In a tail, rounding the exponent alone costs log(result) units.
 */
static void check_accuracy(const instruction_set *set, map_kind kind) {
  for (int i = -4000; i < 4000; i++) {
    float x = copysignf(expf((float)abs(i) / 200 - 15), (float)i), y = 0;
    map_argument given = {as_reals(&x), false};
    set->routines->map(kind, as_reals(&y), given, given, 1);
    double wanted = exact(kind, x), units = 6 + 2 * fabs(log(fabs(wanted / x) + DBL_MIN));
    if (fabs(y - wanted) > units * FLT_EPSILON * fabs(wanted) + 1e-35)
      fail_msg("%s: function %d of %.9g is %.9g, not %.9g", set->name, kind, x, y, wanted);
  }
}

static void functions_are_accurate(__attribute__((unused)) void **state) {
  for (int i = 0; i < 3; i++)
    for (map_kind kind = MAP_SILU; instruction_set_named(instruction_sets[i]) && kind <= MAP_GELU_TANH;
         kind++)
      check_accuracy(instruction_set_named(instruction_sets[i]), kind);
}

ARENA_TEST(softmax_takes_masks_and_passes_nan_on) {
  for (int i = 0; i < 3 && instruction_set_named(instruction_sets[i]); i++) {
    device *d = open_cpu(a, instruction_sets[i], 1);
    kernel k = prepare(d, "softmax(f32[2, 3])");
    d->table->start(d, 0);
    float x[] = {-INFINITY, 7, 7, 1, NAN, 1}, y[6];
    assert_true(k.run(k.settings, &(kernel_call){.device = d, .data = (void *[]){x, y}}));
    assert_true(y[0] == 0 && y[1] == 0.5F && y[2] == 0.5F);
    assert_true(isnan(y[3]) && isnan(y[4]) && isnan(y[5]));
  }
}

ARENA_TEST(subnormal_results_are_flushed_only_inside_kernels) {
  device *d = open_cpu(a, "", 1);
  kernel k = prepare(d, "scale(f32[]) {by = 0.5}");
  d->table->start(d, 0);
  float x = FLT_MIN, y = 1;
  assert_true(k.run(k.settings, &(kernel_call){.device = d, .data = (void *[]){&x, &y}}));
#ifdef __x86_64__
  assert_true(y == 0);
#endif
  volatile float ours = FLT_MIN;
  assert_true(ours / 2 > 0);
}

ARENA_TEST(a_count_of_zero_gives_a_scale_of_zero) {
  device *d = open_cpu(a, "", 1);
  kernel k = prepare(d, "gradient_scale(f64[2], f64[1]) {clip_norm = 1, order = [0]}");
  double tally[] = {0, 0}, squares = 4;
  float scale = 1;
  assert_true(k.run(k.settings, &(kernel_call){.device = d, .data = (void *[]){tally, &squares, &scale}}));
  assert_true(scale == 0);
}

static int64_t attention_workspace(arena *a, int time) {
  device *d = open_cpu(a, "", 1);
  const char *t = arena_format(a, "f32[1, %d, 64]", time);
  prepare(d, arena_format(a, "attention_grad(%s, %s, %s, %s) {heads = 1}", t, t, t, t));
  return d->workspace_bytes;
}

ARENA_TEST(workspace_is_linear_in_time) {
  assert_in_range(attention_workspace(a, 100000), 1, 100 * attention_workspace(a, 1000));
}

ARENA_TEST(other_types_are_moved_but_not_computed) {
  static const char *const refused[] = {"relu(f16[2])",
                                        "add(f32[2], i32[2])",
                                        "add(f64[2], f64[2])",
                                        "cast(f32[2]) {to = \"f16\"}",
                                        "concat(f32[2], i8[2])",
                                        "embedding(f16[2, 2], i64[2])",
                                        "constant {value = 1} : f16[2]"};
  for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
    const module *m = kernel_module(a, refused[i]);
    if (device_table_named(a, "cpu")->supports(m, &m->ops[m->op_count - 1])) fail_msg("%s", refused[i]);
  }
}

static void open_named(arena *a, void *set) { open_cpu(a, set, 1); }
static void find_device(arena *a, void *name) { device_table_named(a, name); }
static void prepare_text(arena *a, void *text) { prepare(open_cpu(a, "", 1), text); }
static void start_too_large(arena *a, __attribute__((unused)) void *data) {
  device *d = open_cpu(a, "", 1);
  d->table->start(d, MAX_EXACT_INTEGER);
}

static void bad_requests_are_explained(__attribute__((unused)) void **state) {
  expect_failure(open_named, "sse9", "PIPESPLIT_CPU is \"sse9\"");
  expect_failure(find_device, "tpu", "use cpu or cuda");
  expect_failure(prepare_text, "relu(f16[2])", "no kernel for relu");
  expect_failure(prepare_text, "linear(f32[1, 3000000000], f32[1, 3000000000])", "at most 2147483647");
  expect_failure(start_too_large, NULL, "out of memory");
}

enum { SIDE = 150, RANKS = 4 };

typedef struct rank {
  device *device;
  kernel kernel;
  float *x, *y;
  int mismatches;
} rank;

static void *multiply_often(void *argument) {
  rank *r = argument;
  for (int round = 0; round < 40; round++) {
    for (int i = 0; i < SIDE * SIDE; i++) r->x[i] = (float)((i + round) % 2);
    r->kernel.run(r->kernel.settings,
                  &(kernel_call){.device = r->device, .data = (void *[]){r->x, r->x, r->y}});
    for (int i = 0; i < SIDE * SIDE; i++) r->mismatches += r->y[i] != r->x[i] * SIDE / 2;
  }
  return NULL;
}

static void multiply_on_ranks(arena *a, const char *set) {
  rank ranks[RANKS];
  pthread_t threads[RANKS];
  for (int i = 0; i < RANKS; i++) {
    device *d = open_cpu(a, set, 2);
    kernel k = prepare(d, "matmul(f32[150, 150], f32[150, 150])");
    float *memory = d->table->start(d, sizeof(float[2][SIDE][SIDE]));
    ranks[i] = (rank){d, k, memory, memory + SIDE * SIDE, 0};
  }
  for (int i = 0; i < RANKS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, multiply_often, &ranks[i]), 0);
  for (int i = 0; i < RANKS; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < RANKS; i++) assert_int_equal(ranks[i].mismatches, 0);
}

ARENA_TEST(ranks_multiply_at_once) {
  multiply_on_ranks(a, "portable");
  multiply_on_ranks(a, "");
}

static int draw_size(uint64_t seed, int which, int most) {
  philox_block block = philox(seed, (uint64_t)which, 0);
  return 1 + (int)(block.words[0] % (1 + block.words[1] % (uint32_t)most));
}

static const char *random_case(arena *a, uint64_t seed) {
  int x = draw_size(seed, 0, 200), y = draw_size(seed, 1, 200), z = draw_size(seed, 2, 200);
  const char *queries = arena_format(a, "f32[1, %d, %d]", x, z),
             *keys = arena_format(a, "f32[1, %d, %d]", y, z);
  switch (seed % 5) {
    case 0: return arena_format(a, "linear(f32[%d, %d], f32[%d, %d], f32[%d])", x, y, z, y, z);
    case 1: return arena_format(a, "linear_grad(f32[%d, %d], f32[%d, %d])", x, y, y, z);
    case 2: return arena_format(a, "linear_grad_weight(f32[%d, %d], f32[%d, %d])", x, y, x, z);
    case 3: return arena_format(a, "attention(%s, %s, %s) {heads = 1, causal = true}", queries, keys, keys);
    default:
      return arena_format(a, "attention_grad(%s, %s, %s, %s) {heads = 1, causal = true}", queries, queries,
                          keys, keys);
  }
}

ARENA_TEST(tiles_cover_random_shapes) {
  const device_table *cpu = device_table_named(a, "cpu");
  for (uint64_t seed = 0; seed < (getenv("PIPESPLIT_THOROUGH") ? 3000 : 90); seed++) {
    if (!instruction_set_named(instruction_sets[seed % 3])) continue;
    setenv("PIPESPLIT_CPU", instruction_sets[seed % 3], 1);
    kernel_case c = {.text = random_case(a, seed), .spread = 1};
    if (seed % 2) c = in_bf16(a, c);
    if (seed % 6 == 5) unsetenv("PIPESPLIT_CPU"); /* for the best */
    if (check_kernel(a, (kernel_trial){cpu, 1, 0}, &c) !=
        check_kernel(a, (kernel_trial){cpu, 2 + (int)(seed % 7), 8}, &c))
      fail_msg("%s: threads or addresses change the bits", c.text);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_matrix_library_starts_no_threads),
                                     cmocka_unit_test(functions_are_accurate),
                                     cmocka_unit_test(softmax_takes_masks_and_passes_nan_on),
                                     cmocka_unit_test(subnormal_results_are_flushed_only_inside_kernels),
                                     cmocka_unit_test(a_count_of_zero_gives_a_scale_of_zero),
                                     cmocka_unit_test(workspace_is_linear_in_time),
                                     cmocka_unit_test(other_types_are_moved_but_not_computed),
                                     cmocka_unit_test(bad_requests_are_explained),
                                     cmocka_unit_test(ranks_multiply_at_once),
                                     cmocka_unit_test(tiles_cover_random_shapes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
