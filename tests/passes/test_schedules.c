/* Every schedule, at many sizes and with random costs, through the verifier. */
#include <stdlib.h>

#include "passes/compile/prove.h"
#include "passes/order/schedule.h"
#include "passes/schedules/schedules.h"
#include "passes/timing/simulate.h"
#include "tests/support/support.h"

static int scaled(int usual, int thorough) { return getenv("PIPESPLIT_THOROUGH") ? thorough : usual; }

static int draw(unsigned *seed, int least, int most) { return least + rand_r(seed) % (most - least + 1); }

/* Zeros are common, since they make ties. */
static stage_costs *random_costs(arena *a, int stage_count, unsigned *seed) {
  stage_costs *costs = unit_costs(a, stage_count);
  int longest = draw(seed, 0, 1) ? 2 : 20;
  for (stage_costs *c = costs; c < costs + stage_count; c++) {
    c->forward = draw(seed, 0, longest) / 3.0;
    c->backward_b = draw(seed, 0, longest) / 3.0;
    c->backward_w = draw(seed, 0, longest) / 3.0;
    c->transfer = draw(seed, 0, longest) / 7.0;
    c->backward_b_memory = -draw(seed, 0, 5);
    c->backward_w_memory = -draw(seed, 0, 5);
    c->forward_memory = -c->backward_b_memory - c->backward_w_memory + (draw(seed, 0, 19) == 0);
    c->fixed_memory = draw(seed, 0, 9);
  }
  return costs;
}

static void assert_weights_rise(arena *a, const pipeline *p) {
  int *next = arena_ints(a, (size_t)p->stage_count, 0);
  for (int r = 0; r < p->rank_count; r++)
    for (const job *j = p->jobs[r].items; j < p->jobs[r].items + p->jobs[r].count; j++)
      if (j->type == JOB_BACKWARD || j->type == JOB_BACKWARD_W)
        assert_int_equal(j->micro_batch, next[j->stage]++);
}

static void prove(ps_plan *plan) {
  prove_plan(plan);
  assert_weights_rise(plan->arena, pipeline_of_plan(plan->arena, plan));
  assert_true(plan->predicted.on_one_stream >= plan->predicted.makespan);
}

ARENA_TEST(every_named_schedule_is_proved_at_every_size) {
  unsigned seed = 1;
  for (const named_schedule *const *s = named_schedules; *s; s++) {
    int most_ranks = *s == &schedule_zbvpp ? scaled(2, 5) : scaled(6, 10);
    for (int pp = 1; pp <= most_ranks; pp++)
      for (int m = (*s)->needs_micro_batch_per_stage ? 2 * pp : 1; m <= 3 * pp + 1; m++)
        for (int chunks = (*s)->any_chunks; chunks <= ((*s)->any_chunks ? 4 : 0); chunks++) {
          ps_layout layout = {
              .size = sizeof layout, .pp = pp, .micro_batches = m, .chunks = chunks, .schedule = (*s)->name};
          ps_plan *plan = plan_new(a, PLAN_OF_JOBS, &layout);
          schedule_plan(plan,
                        random_costs(plan->arena, schedule_stage_count(plan->arena, &plan->layout), &seed));
          prove(plan);
          ps_plan_destroy(plan);
        }
  }
}

static double time_by(objective goal, const timeline *t) {
  return goal == OBJECTIVE_SPAN ? t->predicted.span : t->predicted.makespan;
}

static void assert_beats_named(arena *a, const search_request *request, const search_result *found) {
  for (const named_schedule *const *s = named_schedules; *s; s++) {
    if (!schedule_suits(*s, request->placed)) continue;
    pipeline *lists = pipeline_like(a, request->placed);
    (*s)->list(lists);
    const timeline *t = simulate(a, lists, request->costs);
    assert_true(timeline_peak_memory(t) >= found->least_memory);
    if (timeline_peak_memory(t) <= request->memory_limit)
      assert_true(found->time <= time_by(request->objective, t) + 1e-9);
  }
}

static void check_search(arena *a, unsigned seed) {
  ps_layout layout = {.size = sizeof layout, .pp = draw(&seed, 1, 4), .schedule = "auto"};
  layout.micro_batches = draw(&seed, 1, 8);
  layout.chunks = draw(&seed, 1, 3);
  search_request request = {
      .placed = pipeline_new(a, layout.pp, layout.chunks, layout.micro_batches, draw(&seed, 0, 1)),
      .effort = 0.02};
  request.costs = random_costs(a, request.placed->stage_count, &seed);
  request.memory_limit = layout.chunks * draw(&seed, 10, 40);
  request.objective = draw(&seed, 0, 1);
  request.known_orders = suitable_listers(a, request.placed);
  search_result found = search_schedule(a, &request);
  assert_int_equal(found.order != NULL, found.least_memory <= request.memory_limit);
  assert_beats_named(a, &request, &found);
  if (!found.order) return;
  const timeline *t = simulate(a, found.order, request.costs);
  assert_true(t->finishes && timeline_peak_memory(t) <= request.memory_limit);
  assert_true(found.time == time_by(request.objective, t) && found.time >= found.lower_bound - 1e-9);
  ps_plan *plan = plan_new(a, PLAN_OF_JOBS, &layout);
  schedule_plan_found(plan, &found, request.costs);
  prove(plan);
}

ARENA_TEST(the_search_fits_and_lies_between_its_bound_and_the_named_schedules) {
  for (int seed = 0; seed < scaled(100, 1500); seed++) {
    arena *trial = arena_new(a);
    check_search(trial, (unsigned)seed * 2654435761U);
    arena_free(trial);
  }
}

ARENA_TEST(the_timeline_has_each_jobs_times_and_memory) {
  stage_costs cost = {.forward = 2,
                      .backward_b = 3,
                      .backward_w = 1,
                      .transfer = 10,
                      .forward_memory = 5,
                      .backward_b_memory = -2,
                      .backward_w_memory = -3,
                      .fixed_memory = 100};
  stage_costs costs[] = {cost, cost};
  ps_plan *plan =
      plan_new(a, PLAN_OF_JOBS, &(ps_layout){.size = sizeof(ps_layout), .pp = 2, .schedule = "zbh2"});
  schedule_plan(plan, costs);
  const timeline *t = simulate_plan(a, plan, costs);
  static const struct {
    job_type type;
    int start, end, memory, memory_after;
  } expected[] = {{JOB_RECV_FORWARD, 2, 12, 100, 100},  {JOB_FORWARD, 12, 14, 105, 105},
                  {JOB_SEND_FORWARD, 14, 14, 105, 105}, {JOB_RECV_BACKWARD, 14, 14, 105, 105},
                  {JOB_BACKWARD_B, 14, 17, 105, 103},   {JOB_SEND_BACKWARD, 17, 27, 103, 103},
                  {JOB_BACKWARD_W, 17, 18, 103, 100},   {JOB_OPT, 18, 18, 100, 100}};
  assert_int_equal(plan->ranks[1].jobs.count, sizeof expected / sizeof *expected);
  for (int i = 0; i < plan->ranks[1].jobs.count; i++) {
    const timed_job *j = &t->ranks[1].jobs[i];
    assert_int_equal(plan->ranks[1].jobs.items[i].type, expected[i].type);
    assert_true(j->start == expected[i].start && j->end == expected[i].end);
    assert_true(j->memory == expected[i].memory && j->memory_after == expected[i].memory_after);
  }
  assert_true(t->predicted.makespan == 31 && timeline_peak_memory(t) == 105);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_named_schedule_is_proved_at_every_size),
      cmocka_unit_test(the_search_fits_and_lies_between_its_bound_and_the_named_schedules),
      cmocka_unit_test(the_timeline_has_each_jobs_times_and_memory),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
