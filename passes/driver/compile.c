/* From a whole program to a verified plan. */
#include "passes/driver/compile.h"

#include <string.h>

#include "ir/dialect.h"
#include "ir/mesh/mesh_ops.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/passes.h"
#include "passes/planner/planner.h"
#include "passes/split/split.h"
#include "passes/verifier/verify.h"

static bool belongs_to_one_rank(const op *o) {
  unsigned traits = TRAIT_SENDS | TRAIT_RECEIVES | TRAIT_KEEPS | TRAIT_TAKES | TRAIT_GRADIENT |
                    TRAIT_OPTIMIZER | TRAIT_ACCUMULATES;
  return o->kind == OP_STATE || (o->kind != OP_OPAQUE && o->kind != OP_MINIMIZE && (o->traits & traits));
}

/* The first op that a whole forward program cannot hold, or NULL. */
static const op *find_rank_op(const module *m) {
  bool trains = find_minimize(m) != NULL;
  for (int i = 0; i < m->op_count; i++)
    if (belongs_to_one_rank(&m->ops[i]) || (!trains && m->ops[i].role > ROLE_FORWARD)) return &m->ops[i];
  return NULL;
}

void require_forward_program(const module *m) {
  ps_context *context = module_context(m);
  if (!module_is_native(m))
    fail_at(context, (location){.source = m->source}, "a %s program is one rank's; say which with --stage",
            m->dialect->name);
  const op *o = find_rank_op(m);
  if (o)
    fail_at(context, op_location(m, o),
            "%s: messages, gradients and updates make this one rank's program; say which with --stage, or "
            "leave them to the compiler",
            o->name);
}

static void check_source(const module *m) {
  ps_context *context = module_context(m);
  require_forward_program(m);
  if (!m->op_count) fail_at(context, (location){.source = m->source}, "the program is empty");
  for (int v = 0; v < m->value_count; v++)
    if (strchr(m->values[v].name, '@'))
      fail_at(context, op_location(m, value_op(m, v)),
              "%%%s: names with '@' are the compiler's; choose another", m->values[v].name);
  for (int i = 0; i < m->op_count; i++) {
    if (m->ops[i].kind == OP_MINIMIZE || m->ops[i].role <= ROLE_FORWARD) continue;
    notify(context, PS_WARNING, op_location(m, &m->ops[i]),
           "roles are ignored in a program with minimize: all that it holds is the forward pass");
    break;
  }
}

void require_memory_limit(const ps_plan *plan) {
  const rank_plan *fullest = &plan->ranks[0];
  for (int r = 1; r < plan->rank_count; r++)
    if (plan->ranks[r].peak_bytes > fullest->peak_bytes) fullest = &plan->ranks[r];
  int64_t limit = plan->layout.memory_limit;
  if (limit && fullest->peak_bytes > limit)
    fail(plan->arena->context, PS_ERROR_INPUT,
         "rank %d needs %s (%lld bytes), but the memory limit is %s; try more ranks or smaller micro-batches",
         fullest->rank, describe_bytes(plan->arena, fullest->peak_bytes), (long long)fullest->peak_bytes,
         describe_bytes(plan->arena, limit));
}

static void split_rank(ps_plan *plan, rank_plan *rank, module *m) {
  int *stages = arena_ints(m->tables, (size_t)m->op_count, NO_STAGE);
  for (int i = 0; i < m->op_count; i++) stages[i] = m->ops[i].stage;
  split_into_programs(plan, rank, m,
                      assign_parts(m->tables, plan, rank, m, find_roles(m->tables, m), stages));
  module_release(m);
}

/* Releases a pass's input as its result takes over. */
static module *replacing(module *input, module *result) {
  module_release(input);
  return result;
}

void compile_stages(ps_plan *plan, module *m, const bool *recomputes) {
  arena *store = plan->arena;
  m = replacing(m, differentiate(store, m, &plan->layout));
  if (memchr(recomputes, true, (size_t)plan->stage_count)) m = replacing(m, recompute(store, m, recomputes));
  if (layout_grid_size(&plan->layout) > 1) m = replacing(m, lower_reshards(store, m));
  module **ranks = insert_messages(store, m, plan);
  module_release(m);
  for (int r = 0; r < plan->rank_count; r++) split_rank(plan, &plan->ranks[r], ranks[r]);
  verify_plan(plan);
}

static ps_plan *compile_whole(arena *scratch, const module *program, const ps_layout *given) {
  ps_layout layout = layout_read_with_file(scratch, given);
  check_source(program);
  arena *store = arena_new(scratch);
  bool shards = needs_sharding(program, &layout), spreads = layout.dp > 1 && has_experts(program);
  module *m = shards || spreads || needs_promotion(program) ? promote(store, program) : NULL;
  if (shards) m = replacing(m, shard(store, m, &layout));
  if (spreads) m = replacing(m, spread_experts(store, m, &layout));
  ps_plan *plan = plan_program(scratch, m ? m : program, shards || spreads ? program : NULL, &layout);
  arena_adopt(plan->arena, store);
  plan->source_module = program;
  require_memory_limit(plan);
  return plan;
}

ps_status ps_plan_compile(const ps_module *m, const ps_layout *layout, ps_plan **plan) {
  trap t;
  *plan = NULL;
  if (TRAP(module_context(m), &t)) {
    /* With one rank, that rank's program is the whole program. */
    bool is_one_ranks = !module_is_native(m) || (find_rank_op(m) && !find_minimize(m));
    bool alone = is_one_ranks && layout_read(&t.scratch, layout).pp == 1;
    *plan = alone ? compile_rank(&t.scratch, m, layout, 0) : compile_whole(&t.scratch, m, layout);
    arena_detach((*plan)->arena);
  }
  return trap_close(&t);
}
