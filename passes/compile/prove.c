#include "passes/compile/prove.h"

#include "passes/memory/place_memory.h"
#include "passes/verifier/verify.h"

const char *prove_plan(ps_plan *plan) { return verify_plan(plan, place_memory); }

void require_memory_limit(const ps_plan *plan) {
  const rank_plan *fullest = &plan->ranks[plan_fullest_rank(plan)];
  int64_t limit = plan->layout.memory_limit;
  for (int r = 0; limit && r < plan->rank_count; r++)
    if (plan->ranks[r].peak_bytes < 0)
      fail(plan->arena->context, PS_ERROR_INPUT,
           "rank %d has values of unknown size, so it cannot be held to a memory limit; fill in open sizes "
           "with --micro-batch-size and --sequence, or leave out the limit",
           plan->ranks[r].rank);
  if (limit && fullest->peak_bytes > limit)
    fail(plan->arena->context, PS_ERROR_INPUT,
         "rank %d needs %s (%lld bytes), but the memory limit is %s; try more ranks or smaller micro-batches",
         fullest->rank, describe_bytes(plan->arena, fullest->peak_bytes), (long long)fullest->peak_bytes,
         describe_bytes(plan->arena, limit));
}

ps_status ps_plan_verify(ps_plan *plan, const char **verdict) {
  trap t;
  if (TRAP(plan->arena->context, &t)) {
    if (!plan->verdict) prove_plan(plan);
    if (plan->misdescribed) fail(plan->arena->context, PS_ERROR_PROOF, "%s", plan->misdescribed);
    if (verdict) *verdict = plan->verdict;
  }
  return trap_close(&t);
}
