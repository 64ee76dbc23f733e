/* What steers a schedule: costs, profiles, and job lists in CSV. */
#include "tests/fuzz/fuzz.h"

static const ps_module *small_model(trial *t) {
  return parse_program(t, get_file(t->arena, TESTS_FOLDER "/checkpoint/model.pir"));
}

static bool schedule_alone(trial *t, const ps_layout *layout) {
  ps_plan *plan;
  ps_status status = ps_plan_schedule(t->context, layout, &plan);
  expect(t, status != PS_ERROR_PROOF, "a schedule is refused with its cause, or proved");
  check_writing(t, own_plan(t, status, &plan), "plan.json");
  check_showing(t, plan);
  return true;
}

bool fuzz_costs(trial *t) {
  ps_layout layout = choose_layout(t);
  layout.objective = choose(t, 2) ? "span" : NULL;
  layout.costs = put_file(t, "costs.json", t->files);
  return schedule_alone(t, &layout);
}

bool fuzz_profile(trial *t) {
  ps_layout layout = choose_layout(t);
  layout.memory_limit = choose(t, 10) * 1024;
  layout.costs = put_file(t, "profile.json", t->files);
  ps_plan *plan = compile_program(t, small_model(t), layout);
  check_writing(t, plan, "plan.json");
  check_showing(t, plan);
  return true;
}

bool fuzz_schedule_csv(trial *t) {
  ps_layout layout = {.size = sizeof layout, .schedule = put_file(t, "schedule.csv", t->files)};
  if (!choose(t, 2)) return schedule_alone(t, &layout);
  return run_if_small(t, compile_program(t, small_model(t), layout), (ps_run_options){0});
}
