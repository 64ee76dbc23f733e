/* Every schedule, at many sizes, in the strict model. */
#include <string.h>

#include "passes/schedule.h"
#include "passes/schedules/schedules.h"
#include "passes/simulate.h"
#include "tests/unit/support.h"

static ps_plan *plan_for(arena *a, const char *name, int pp, int micro_batches, int chunks) {
  ps_layout layout = {
      .size = sizeof layout, .pp = pp, .micro_batches = micro_batches, .chunks = chunks, .schedule = name};
  ps_plan *plan = plan_new(a, PLAN_OF_JOBS, &layout);
  schedule_plan(plan, NULL);
  return plan;
}

ARENA_TEST(every_schedule_finishes) {
  for (const named_schedule *const *s = named_schedules; *s; s++)
    for (int pp = 1; pp <= 7; pp++)
      for (int m = (*s)->needs_micro_batch_per_stage ? 2 * pp : 1; m <= 3 * pp + 2; m++)
        for (int chunks = 0; chunks <= ((*s)->any_chunks ? 4 : 0); chunks++) {
          ps_plan *plan = plan_for(a, (*s)->name, pp, m, chunks);
          const timeline *t = simulate_plan(plan->arena, plan, unit_costs(plan->arena, plan->stage_count));
          if (!t->finishes || t->ranks[0].busy != 3 * m * plan->layout.chunks)
            fail_msg("%s %d %d %d", (*s)->name, pp, m, chunks);
          ps_plan_destroy(plan);
        }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_schedule_finishes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
