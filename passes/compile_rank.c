/* From one rank's program, with its own sends, receives and roles, to that rank's plan. */
#include "passes/compile.h"
#include "passes/passes.h"
#include "passes/schedule.h"
#include "passes/split.h"
#include "passes/verify.h"

static void keep_only_rank(ps_plan *plan, int rank) {
  plan->ranks += rank;
  plan->rank_count = 1;
  for (int s = 0; s < plan->stage_count; s++)
    if (plan->stage_rank[s] != rank) plan->stage_rank[s] = -1;
}

ps_plan *compile_rank(arena *parent, const module *m, const ps_layout *layout, int rank) {
  ps_plan *plan = plan_new(parent, PLAN_OF_RANKS, layout);
  plan->source_module = m;
  if (rank < 0 || rank >= plan->layout.pp)
    fail(parent->context, PS_ERROR_USAGE, "there is no stage %d with --pp %d; stages count from 0", rank,
         plan->layout.pp);
  if (!m->op_count) fail_at(parent->context, (location){.source = m->source}, "the program is empty");
  schedule_plan(plan, NULL);
  keep_only_rank(plan, rank);
  arena *scratch = arena_new(parent);
  split_into_programs(plan, plan->ranks, m,
                      assign_parts(scratch, plan, plan->ranks, m, find_roles(scratch, m), NULL));
  arena_free(scratch);
  verify_plan(plan);
  require_memory_limit(plan);
  return plan;
}

ps_status ps_plan_compile_rank(const ps_module *m, const ps_layout *layout, int rank, ps_plan **plan) {
  trap t;
  *plan = NULL;
  if (TRAP(module_context(m), &t)) {
    *plan = compile_rank(&t.scratch, m, layout, rank);
    arena_detach((*plan)->arena);
  }
  return trap_close(&t);
}
