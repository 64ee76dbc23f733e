/* From a whole program to a verified plan. */
#include "passes/driver/compile.h"

#include <string.h>

#include "ir/dialect.h"
#include "ir/mesh_ops.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/autodiff/loss_terms.h"
#include "passes/autodiff/promote.h"
#include "passes/compile/prove.h"
#include "passes/costs/hardware.h"
#include "passes/cutting/phases.h"
#include "passes/driver/compile_rank.h"
#include "passes/driver/fit_program.h"
#include "passes/mesh/shard.h"
#include "passes/mesh/spread_experts.h"
#include "passes/order/schedule.h"
#include "passes/planner/planner.h"
#include "passes/precision/heads.h"
#include "passes/precision/precision.h"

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

void require_forward_program(arena *a, const module *m) {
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
  check_loss_terms(a, m);
}

static void check_source(arena *a, const module *m) {
  ps_context *context = module_context(m);
  require_forward_program(a, m);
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

/* `made` is NULL where a pass had nothing to do. */
static const module *take_over(const module *source, const module *m, module *made) {
  if (made && m != source) module_release((module *)m);
  return made ? made : m;
}

const module *prepare_program(arena *store, const module *program, const ps_layout *layout) {
  const module *m = needs_promotion(program) ? promote(store, program) : program;
  if (needs_sharding(program, layout)) m = take_over(program, m, shard(store, m, layout));
  if (layout->dp > 1 && layout->ep != 1 && has_experts(program))
    m = take_over(program, m, spread_experts(store, m, layout));
  if (needs_mixed_precision(m, layout)) m = take_over(program, m, mix_precision(store, m, layout));
  return take_over(program, m, fuse_heads(store, m));
}

ps_plan *compile_checked(arena *scratch, const module *program, const ps_layout *given) {
  ps_layout layout = layout_read_with_file(scratch, given), alone = layout;
  alone.dp = alone.tp = alone.ep = 1;
  arena *store = arena_new(scratch);
  const module *m = prepare_program(store, program, &layout);
  program_origin from = {program, layout.costs ? prepare_program(store, program, &alone) : NULL};
  ps_plan *plan = plan_program(scratch, m, m == program ? NULL : &from, &layout);
  arena_adopt(plan->arena, store);
  plan->source_module = program;
  plan->model = program->model;
  require_memory_limit(plan);
  return plan;
}

static void warn_unless_gpus_hold(arena *scratch, const ps_plan *plan) {
  if (!plan->layout.hardware || plan->layout.memory_limit) return;
  const hardware *h = hardware_find(scratch, plan->layout.hardware, 0);
  int64_t room = (int64_t)(hardware_memory(h) - h->reserve_gib * 0x1p30);
  int64_t peak = plan->ranks[plan_fullest_rank(plan)].peak_bytes;
  if (peak > room)
    notify(scratch->context, PS_WARNING, (location){0},
           "a rank needs %s, but %s has room for %s; give that as --memory-limit, or ask `pipesplit plan` "
           "for a layout",
           describe_bytes(scratch, peak), h->name, describe_bytes(scratch, room));
}

static ps_plan *compile_whole(arena *scratch, const module *program, const ps_layout *layout) {
  check_source(scratch, program);
  ps_plan *plan = compile_checked(scratch, program, layout);
  warn_unless_gpus_hold(scratch, plan);
  return plan;
}

static ps_plan *compile_any(arena *scratch, const module *m, const ps_layout *given) {
  ps_layout layout = layout_read(scratch, given);
  bool is_graph = is_whole_graph(m) && (!module_is_native(m) || is_differentiated(scratch, m));
  bool needs_cutting =
      layout.pp > 1 || (layout.micro_batches > 1 && is_graph && is_differentiated(scratch, m));
  if (is_graph && needs_cutting) return compile_graph(scratch, m, given);
  /* With one rank, that rank's program is the whole program. */
  bool is_one_ranks = is_graph || !module_is_native(m) || (find_rank_op(m) && !find_minimize(m));
  return is_one_ranks && layout.pp == 1 ? compile_rank(scratch, m, given, 0)
                                        : compile_whole(scratch, m, given);
}

ps_status ps_plan_compile(const ps_module *m, const ps_layout *layout, ps_plan **plan) {
  trap t;
  *plan = NULL;
  if (TRAP(module_context(m), &t)) {
    arena *store = arena_new(&t.scratch);
    *plan = compile_any(&t.scratch, fit_program(store, m, layout), layout);
    arena_adopt((*plan)->arena, store);
    arena_detach((*plan)->arena);
  }
  return trap_close(&t);
}
