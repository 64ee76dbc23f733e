#include "runtime/trainer/run.h"

static void run_rank(const launched_rank *self, void *setup) {
  rank_run *run = arena_alloc(self->arena, 1, sizeof *run);
  open_rank(run, self, self->arena, setup, NULL);
  run_to_the_end(run);
}

static void run(arena *a, ps_plan *plan, const ps_run_options *options) {
  run_setup setup;
  read_run_options(a->context, &setup, options);
  launch_request request = prepare_run(a, &setup, plan);
  request.body = run_rank;
  request.user = &setup;
  launch(a, &request);
}

ps_status ps_run(ps_plan *plan, const ps_run_options *options) {
  trap t;
  if (TRAP(plan->arena->context, &t)) run(&t.scratch, plan, options);
  return trap_close(&t);
}
