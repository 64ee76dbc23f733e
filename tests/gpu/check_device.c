/* The CUDA device, against the reference that the CPU's kernels are held to. An argument picks tests by name.
 */
#include <string.h>

#include "tests/support/kernel_suite.h"
#include "tests/support/support.h"

/* Shapes that reach what only the GPU's kernels have: several tiles, slices and warps, and grids that loop.
 */
// clang-format off
static const kernel_case large_cases[] = {
  {.text = "transpose(u8[70, 9, 10]) {perm = [0, 2, 1]}"},
  {.text = "sum(f32[9, 2201]) {axes = [0]}"},
  {.text = "sum(f32[4300, 16]) {axes = [0]}"},
  {.text = "layer_norm_grad_weight(bf16[70, 264], bf16[70, 264]) : f32[264]"},
  {.text = "linear(bf16[128, 131], f32[130, 131], f32[130])"},
  {.text = "linear_grad_weight(bf16[128, 129], bf16[128, 130]) : f32[129, 130]"},
  {.text = "layer_norm(f32[3, 1100], f32[1100], f32[1100])", .center = 1},
  {.text = "attention(f32[1, 150, 6], f32[1, 150, 6], f32[1, 150, 6]) {heads = 2, causal = true}", .spread = 4},
  {.text = "attention(f32[1, 70, 140], f32[1, 66, 140], f32[1, 66, 140]) {heads = 2}"},
  {.text = "attention_grad(f32[1, 150, 6], f32[1, 150, 6], f32[1, 150, 6], f32[1, 150, 6]) {heads = 2, causal = true}"},
  {.text = "attention_grad(f32[1, 70, 140], f32[1, 70, 140], f32[1, 66, 140], f32[1, 66, 140]) {heads = 2}"},
  {.text = "layer_norm_grad(f32[3, 300], f32[3, 300], f32[300])"},
  {.text = "layer_norm_grad_weight(f32[300, 1], f32[300, 1])"},
  {.text = "rms_norm_grad_weight(f32[600, 5], f32[600, 5])"},
  {.text = "softmax_grad(f32[2, 600], f32[2, 600])"},
  {.text = "cross_entropy_grad(f32[], f32[3, 700], i64[3])", .ids = 700},
  {.text = "embedding(f32[4, 300], i64[5])", .ids = 4},
  {.text = "embedding_grad(f32[70, 300], i64[70]) : f32[9, 300]", .ids = 9},
  {.text = "transpose(i64[3, 40, 2, 33]) {perm = [2, 3, 0, 1]}"},
  {.text = "sum(f32[3, 9000]) {axes = [1]}"},
  {.text = "sum(f32[50, 3, 100]) {axes = [0, 2]}"},
  {.text = "sum(f32[100, 3]) {axes = [1]}"},
  {.text = "sum(i64[700, 3]) {axes = [0]}"},
  {.text = "sum(i64[9000])"},
  {.text = "matmul(f32[2, 1, 3, 4, 5], f32[3, 1, 5, 2])"},
};
// clang-format on

static kernel_trial trial(arena *a, int shift) {
  return (kernel_trial){device_table_named(a, "cuda"), 1, shift};
}

ARENA_TEST(kernels_match_the_reference) { check_all_kernels(a, trial(a, 0)); }

/* Where a plan puts a buffer changes with the layout, by multiples of BUFFER_ALIGNMENT. */
static void check_at_two_addresses(arena *a, const kernel_case *c) {
  if (check_kernel(a, trial(a, 0), c) != check_kernel(a, trial(a, 64), c))
    fail_msg("%s: the buffers' addresses change the bits", c->text);
}

ARENA_TEST(large_shapes_match_the_reference) {
  for (size_t i = 0; i < sizeof large_cases / sizeof *large_cases; i++)
    check_kernel(a, trial(a, 0), &large_cases[i]);
}

/* Heads whose rows start on 16 bytes are loaded in their own way. */
ARENA_TEST(aligned_bf16_heads_match_the_reference) {
  check_kernel(
      a, trial(a, 0),
      &(kernel_case){
          .text =
              "attention(bf16[1, 70, 144], bf16[1, 70, 144], bf16[1, 70, 144]) {heads = 2, causal = true}"});
  check_kernel(a, trial(a, 0),
               &(kernel_case){.text = "attention_grad(bf16[1, 70, 16], bf16[1, 70, 16], bf16[1, 66, 16], "
                                      "bf16[1, 66, 16]) {heads = 2}"});
}

ARENA_TEST(products_do_not_depend_on_addresses) {
  check_at_two_addresses(a, &(kernel_case){.text = "linear(f32[64, 256], f32[128, 256])"});
  check_at_two_addresses(a, &(kernel_case){.text = "linear_grad_weight(f32[512, 32], f32[512, 48])"});
}

ARENA_TEST(supports_what_the_cpu_does) {
  static const char *const refused[] = {"add(f64[2], f64[2])", "relu(f16[2])",
                                        "add(f32[2], i32[2])", "concat(f32[2], i32[2])",
                                        "sum(f16[2])",         "cast(f32[2]) {to = \"f16\"}"};
  for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
    const module *m = kernel_module(a, refused[i]);
    const op *o = &m->ops[m->op_count - 1];
    assert_int_equal(device_table_named(a, "cuda")->supports(m, o),
                     device_table_named(a, "cpu")->supports(m, o));
  }
}

/* More than the staging ring holds, from one host buffer that changes at once. */
ARENA_TEST(input_survives_the_staging_ring) {
  enum { PIECE = 1000003, PIECES = 40 };
  const device_table *cuda = device_table_named(a, "cuda");
  device *d = cuda->open(a, 0, 1);
  char *memory = cuda->start(d, (int64_t)PIECE * PIECES), *host = arena_alloc(a, PIECE, 1);
  char *expected = arena_alloc(a, PIECE, 1);
  cuda->copy_out(d, host, memory + (size_t)PIECE * (PIECES - 1), PIECE);
  assert_true(memcmp(host, expected, PIECE) == 0);
  for (int i = 0; i < PIECES; i++)
    cuda->copy_in(d, memory + (size_t)i * PIECE, memset(host, i, PIECE), PIECE);
  for (int i = 0; i < PIECES; i++) {
    cuda->copy_out(d, host, memory + (size_t)i * PIECE, PIECE);
    assert_true(memcmp(host, memset(expected, i, PIECE), PIECE) == 0);
  }
}

static void start_too_large(arena *a, __attribute__((unused)) void *data) {
  const device_table *cuda = device_table_named(a, "cuda");
  cuda->start(cuda->open(a, 0, 1), INT64_C(1) << 46);
}

static void too_little_memory_is_explained(__attribute__((unused)) void **state) {
  expect_failure(start_too_large, NULL, "MiB free of");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(kernels_match_the_reference),
                                     cmocka_unit_test(large_shapes_match_the_reference),
                                     cmocka_unit_test(aligned_bf16_heads_match_the_reference),
                                     cmocka_unit_test(products_do_not_depend_on_addresses),
                                     cmocka_unit_test(supports_what_the_cpu_does),
                                     cmocka_unit_test(input_survives_the_staging_ring),
                                     cmocka_unit_test(too_little_memory_is_explained)};
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
