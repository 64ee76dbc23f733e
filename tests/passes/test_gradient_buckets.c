/* Buckets of gradient sums: the verifier refuses any that would race, and the simulator overlaps them. */
#include "passes/timing/simulate.h"
#include "passes/verifier/verify.h"
#include "tests/support/support.h"

typedef void spoiler(gradient_buckets *buckets);

static void verify_spoilt(arena *a, void *data) {
  module *m = parse_text(a,
                         "%x = input : f32[2, 4]\n"
                         "%v = param : f32[4, 4]\n"
                         "%w = param : f32[4, 4]\n"
                         "%h = linear(%x, %v)\n"
                         "%y = linear(%h, %w)\n"
                         "%loss = sum(%y)\n"
                         "minimize(%loss) {optimizer = \"sgd\", lr = 0.1}\n");
  ps_plan *plan;
  fail_unless_ok(
      a->context,
      ps_plan_compile(m, &(ps_layout){.size = sizeof(ps_layout), .pp = 1, .dp = 2, .micro_batches = 2},
                      &plan));
  arena_adopt(a, plan->arena);
  gradient_buckets buckets = find_gradient_buckets(a, plan, plan->ranks);
  assert_int_equal(buckets.count, 2);
  assert_int_equal(plan->ranks->jobs.items[buckets.items->job].type, JOB_BACKWARD);
  (*(spoiler **)data)(&buckets);
  verify_streams(a, plan, plan->ranks, buckets);
}

static void start_an_op_early(gradient_buckets *b) { b->items[0].after_op--; }
static void start_in_forward(gradient_buckets *b) {
  b->items[0].job = 1;
  b->items[0].after_op = 0;
}
static void leave_one_out(gradient_buckets *b) { b->count--; }
static void repeat_one(gradient_buckets *b) { b->items[1].sums = b->items[0].sums; }
static void start_after_the_end(gradient_buckets *b) { b->items[1].job += 100; }

static void faulty_buckets_are_refused(__attribute__((unused)) void **state) {
  expect_failure(verify_spoilt, &(spoiler *){start_an_op_early}, "may be summing it");
  expect_failure(verify_spoilt, &(spoiler *){start_in_forward}, "may be summing it");
  expect_failure(verify_spoilt, &(spoiler *){leave_one_out}, "never starts");
  expect_failure(verify_spoilt, &(spoiler *){repeat_one}, "summed twice");
  expect_failure(verify_spoilt, &(spoiler *){start_after_the_end}, "in its turn");
}

/* Forward runs from 0 to 1, and backward to 5; its first bucket is ready at 2. */
static void check_makespan(arena *a, double sums, double expected) {
  pipeline *p = pipeline_new(a, 1, 1, 1, PLACEMENT_LOOPED);
  add_job(p, JOB_FORWARD, 0, 0);
  add_job(p, JOB_BACKWARD, 0, 0);
  add_reduce_grad_jobs(p);
  add_opt_jobs(p);
  stage_costs costs = {.forward = 1, .backward_b = 2, .backward_w = 2, .reduce_grad = sums};
  assert_true(simulate(a, p, &costs)->predicted.makespan == expected);
  assert_true(simulate_one_stream(a, p, &costs) == expected);
}

ARENA_TEST(sums_overlap_the_last_backward) {
  check_makespan(a, 2, 5.5); /* only the last bucket is left */
  check_makespan(a, 8, 10);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(faulty_buckets_are_refused),
                                     cmocka_unit_test(sums_overlap_the_last_backward)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
