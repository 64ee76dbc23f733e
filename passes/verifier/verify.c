#include "passes/verifier/verify.h"

#include <inttypes.h>

#include "ir/base/memory_map.h"
#include "ir/mesh_ops.h"

void refute(arena *scratch, const rank_plan *rank, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *fault = arena_vformat(scratch, format, arguments);
  va_end(arguments);
  fail(scratch->context, PS_ERROR_PROOF, "rank %d: %s", rank->rank, fault);
}

static void settle_memory(arena *scratch, ps_plan *plan, rank_plan *rank, const shared_names *names) {
  if (!rank->memory && plan->kind == PLAN_OF_PROGRAM)
    refute(scratch, rank, "two different values are kept under one name");
  if (!rank->memory) return;
  verify_memory(scratch, plan, rank, names);
  if (rank->peak_bytes >= 0 && rank->peak_bytes < rank->memory->peak_bytes)
    refute(scratch, rank,
           "peak_bytes is %" PRId64 ", but its jobs need %" PRId64 "; correct it, or set it to null",
           rank->peak_bytes, rank->memory->peak_bytes);
  /* The planner's trials, which state no peak yet, may be over the limit. */
  if (rank->peak_bytes >= 0 && plan->layout.memory_limit &&
      rank->memory->peak_bytes > plan->layout.memory_limit)
    refute(scratch, rank,
           "its jobs need %" PRId64 " bytes, which is over the plan's memory_limit of %" PRId64,
           rank->memory->peak_bytes, plan->layout.memory_limit);
  rank->peak_bytes = rank->memory->peak_bytes;
}

static const char *write_verdict(const ps_plan *plan, message_count messages, int64_t collectives) {
  writer out = {.arena = plan->arena};
  int64_t jobs = 0, peak = 0;
  for (int r = 0; r < plan->rank_count; r++) {
    jobs += plan->ranks[r].jobs.count;
    if (peak >= 0 && (plan->ranks[r].peak_bytes > peak || !plan->ranks[r].memory))
      peak = plan->ranks[r].memory ? plan->ranks[r].peak_bytes : -1;
  }
  if (plan->rank_count < plan->layout.pp || messages.unchecked)
    write_format(&out,
                 "checked locally only, with %d of %d ranks: %" PRId64 " jobs in order, %" PRId64
                 " messages not proved; verify all ranks' plans together for a proof",
                 plan->rank_count, plan->layout.pp, jobs, messages.unchecked);
  else
    write_format(&out, "proved %s: %" PRId64 " jobs on %d rank%s, %" PRId64 " messages matched, no deadlock",
                 plan->kind == PLAN_OF_RANKS ? "in the model of one in-order queue per stream and ring"
                                             : "in the strict model (sends block, nothing is buffered)",
                 jobs, plan->rank_count, plan->rank_count == 1 ? "" : "s", messages.matched);
  if (layout_grid_size(&plan->layout) > 1)
    write_format(&out,
                 "; on a mesh of %d processes (pp %d, dp %d, tp %d), %" PRId64
                 " collectives agree in each pipeline",
                 plan->layout.pp * layout_grid_size(&plan->layout), plan->layout.pp, plan->layout.dp,
                 plan->layout.tp, collectives);
  if (peak >= 0) write_format(&out, "; at most %s on a rank", describe_bytes(plan->arena, peak));
  return writer_text(&out);
}

const char *verify_plan(ps_plan *plan, memory_placer *place) {
  arena *scratch = arena_new(plan->arena);
  for (int r = 0; r < plan->rank_count; r++, arena_clear(scratch))
    verify_jobs(scratch, plan, &plan->ranks[r]);
  int64_t collectives = 0;
  for (int r = 0; r < plan->rank_count; r++, arena_clear(scratch)) {
    collectives += verify_mesh(scratch, plan, &plan->ranks[r]);
    verify_streams(scratch, plan, &plan->ranks[r], find_gradient_buckets(scratch, plan, &plan->ranks[r]));
  }
  message_count messages = (plan->kind == PLAN_OF_RANKS ? verify_queues : verify_messages)(scratch, plan);
  for (int r = 0; plan->kind != PLAN_OF_JOBS && r < plan->rank_count; r++) {
    arena_clear(scratch);
    shared_names names = number_shared_names(scratch, &plan->ranks[r]);
    arena *inner = arena_new(scratch);
    verify_values(inner, plan, &plan->ranks[r], &names);
    arena_clear(inner);
    if (!plan->ranks[r].memory) plan->ranks[r].memory = place(plan, &plan->ranks[r], &names);
    settle_memory(inner, plan, &plan->ranks[r], &names);
  }
  arena_free(scratch);
  return plan->verdict = write_verdict(plan, messages, collectives);
}
