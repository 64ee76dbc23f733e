/* Launching, and the parts of reductions that the conformance suite's small integers do not reach. */
#include <math.h>
#include <string.h>

#include "pipesplit/p2p.h"
#include "runtime/launch/launch.h"
#include "runtime/transport/reduce.h"
#include "tests/support/support.h"

static uint16_t combine_halves(dtype element, ps_reduction reduction, uint16_t a, uint16_t b, uint16_t c) {
  uint16_t result;
  reduce_buffers(&result, (const void *[]){&a, &b, &c}, 3, 1, element, reduction);
  return result;
}

static void halves_keep_every_value(void **state) {
  (void)state;
  for (uint32_t bits = 0; bits <= UINT16_MAX; bits += 7) {
    uint16_t x = (uint16_t)bits;
    assert_int_equal(combine_halves(DTYPE_F16, PS_MAX, x, x, x), (x & 0x7fff) > 0x7c00 ? 0x7e00 : x);
    assert_int_equal(combine_halves(DTYPE_BF16, PS_MIN, x, x, x), (x & 0x7fff) > 0x7f80 ? 0x7fc0 : x);
  }
}

static void halves_round_once_to_even(void **state) {
  (void)state;
  enum { ONE = 0x3c00, HALF_A_STEP = 0x1000, LARGEST = 0x7bff, SIXTEEN = 0x4c00 };
  assert_int_equal(combine_halves(DTYPE_F16, PS_SUM, ONE, HALF_A_STEP, 0), ONE);
  assert_int_equal(combine_halves(DTYPE_F16, PS_SUM, ONE + 1, HALF_A_STEP, 0), ONE + 2);
  assert_int_equal(combine_halves(DTYPE_F16, PS_SUM, ONE, HALF_A_STEP, HALF_A_STEP), ONE + 1);
  assert_int_equal(combine_halves(DTYPE_F16, PS_SUM, LARGEST, SIXTEEN, 0), 0x7c00);
  assert_int_equal(combine_halves(DTYPE_BF16, PS_SUM, 0x3f81, 0x3b80, 0), 0x3f82);
}

static void a_nan_wins_wherever_it_stands(void **state) {
  (void)state;
  const float a[] = {NAN, 1}, b[] = {1, NAN};
  for (ps_reduction reduction = PS_MAX; reduction <= PS_MIN; reduction++) {
    float result[2];
    reduce_buffers(result, (const void *[]){a, b}, 2, 2, DTYPE_F32, reduction);
    assert_true(isnan(result[0]) && isnan(result[1]));
  }
}

static ps_status sum_in_order(void *sums, ps_context *context, ps_group *world) {
  (void)context;
  int rank = ps_group_rank(world);
  return ps_group_all_reduce(world, &(float[]){1, 1e8F, -1e8F}[rank], (float *)sums + rank, 1, PS_F32, PS_SUM,
                             NULL);
}

static ps_status one_rank_gives_up(void *user, ps_context *context, ps_group *world) {
  (void)user, (void)context;
  return ps_group_rank(world) == 1 ? PS_ERROR_IO : ps_group_barrier(world, NULL);
}

static ps_status leave_a_task(void *buffer, ps_context *context, ps_group *world) {
  (void)context;
  ps_task *task;
  return ps_group_rank(world) ? PS_OK : ps_group_recv(world, buffer, 1, PS_F32, 1, &task);
}

static ps_status wait_for_ever(void *user, ps_context *context, ps_group *world) {
  (void)user, (void)context;
  return ps_store_wait(ps_group_store(world), "never", 0);
}

static ps_status poll_for_ever(void *seconds, ps_context *context, ps_group *world) {
  (void)context;
  float x;
  ps_task *task;
  ps_status status = ps_group_recv(world, &x, 1, PS_F32, 1 - ps_group_rank(world), &task);
  if (status != PS_OK) return status;
  while (!ps_task_is_completed(task))
    if (seconds) ps_task_wait(task, *(double *)seconds);
  return ps_task_release(task);
}

static ps_status return_another_type(void *user, ps_context *context, ps_group *world) {
  (void)user, (void)context;
  float data[6] = {0}, gradient[6] = {0};
  ps_p2p_tensor tensor = {data, gradient, PS_F32, false, 2, {2, 3}};
  ps_p2p_message message = {&tensor, 1}, *input;
  ps_p2p *p2p;
  ps_status status = ps_p2p_create(world, NULL, &p2p);
  if (status == PS_OK) status = ps_p2p_send_forward_recv_forward(p2p, &message, &input);
  if (ps_group_rank(world)) tensor = (ps_p2p_tensor){data, gradient, PS_F16, false, 2, {3, 4}};
  if (status == PS_OK) status = ps_p2p_send_backward_recv_backward(p2p, &message, &message);
  ps_p2p_destroy(p2p);
  return status;
}

static void count_errors(void *count, const ps_diagnostic *d) { *(int *)count += d->severity == PS_ERROR; }

/* The launch must end with this status and, unless that is PS_OK, with one error that holds `cause`. */
static void expect_launch(ps_launch_options options, ps_rank_body body, void *user, ps_status status,
                          const char *cause) {
  int errors = 0;
  ps_context *context =
      ps_context_create(&(ps_context_options){sizeof(ps_context_options), NULL, count_errors, &errors});
  options.size = sizeof options;
  assert_int_equal(ps_launch(context, &options, body, user), status);
  assert_int_equal(errors, status != PS_OK);
  assert_non_null(strstr(ps_context_error(context), cause));
  ps_context_destroy(context);
}

static void sums_go_in_rank_order(void **state) {
  (void)state;
  float sums[3] = {5, 5, 5};
  expect_launch((ps_launch_options){.ranks = 3}, sum_in_order, sums, PS_OK, "");
  assert_true(sums[0] == 0 && sums[1] == 0 && sums[2] == 0);
}

static void failures_are_reported_once(void **state) {
  (void)state;
  float buffer;
  const volatile sig_atomic_t raised = 1;
  expect_launch((ps_launch_options){.ranks = 4}, one_rank_gives_up, NULL, PS_ERROR_IO,
                "rank 1 ended with status");
  expect_launch((ps_launch_options){.ranks = 2}, leave_a_task, &buffer, PS_ERROR_USAGE, "release each task");
  expect_launch((ps_launch_options){.ranks = 2, .interrupt = &raised}, wait_for_ever, NULL, PS_ERROR_RUN,
                "interrupted");
  expect_launch((ps_launch_options){.ranks = 2, .timeout = 0.05}, wait_for_ever, NULL, PS_ERROR_TIMEOUT,
                "timed out");
}

static void polling_keeps_the_timeout(void **state) {
  (void)state;
  const ps_launch_options options = {.ranks = 2, .timeout = 0.2};
  expect_launch(options, poll_for_ever, NULL, PS_ERROR_TIMEOUT, "timed out");
  expect_launch(options, poll_for_ever, &(double){0.005}, PS_ERROR_TIMEOUT, "timed out");
}

static void a_gradient_of_another_type_is_refused(void **state) {
  (void)state;
  expect_launch((ps_launch_options){.ranks = 2}, return_another_type, NULL, PS_ERROR_USAGE,
                "is f16[3, 4], but in the first it was f32[2, 3]");
}

static void bad_options_are_refused(void **state) {
  (void)state;
  expect_launch((ps_launch_options){.transport = "gloo"}, wait_for_ever, NULL, PS_ERROR_USAGE,
                "threads, sockets, mpi, nccl");
  expect_launch((ps_launch_options){.timeout = NAN}, wait_for_ever, NULL, PS_ERROR_USAGE, "timeout");
  expect_launch((ps_launch_options){.ranks = 5000}, wait_for_ever, NULL, PS_ERROR_USAGE, "too many");
  expect_launch((ps_launch_options){0}, NULL, NULL, PS_ERROR_USAGE, "body");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(halves_keep_every_value),
                                     cmocka_unit_test(halves_round_once_to_even),
                                     cmocka_unit_test(a_nan_wins_wherever_it_stands),
                                     cmocka_unit_test(sums_go_in_rank_order),
                                     cmocka_unit_test(failures_are_reported_once),
                                     cmocka_unit_test(bad_options_are_refused),
                                     cmocka_unit_test(polling_keeps_the_timeout),
                                     cmocka_unit_test(a_gradient_of_another_type_is_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
