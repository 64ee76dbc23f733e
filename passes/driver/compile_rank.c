/* From one rank's program, with its own sends, receives and roles, to that rank's plan. */
#include "passes/driver/compile_rank.h"

#include "ir/paddle/dialect.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/compile/prove.h"
#include "passes/cutting/phases.h"
#include "passes/cutting/ranks.h"
#include "passes/cutting/repeat.h"
#include "passes/cutting/stages.h"
#include "passes/driver/fit_program.h"
#include "passes/order/gradient_order.h"
#include "passes/order/schedule.h"
#include "passes/paddle/prepare.h"
#include "passes/schedules/schedules.h"
#include "passes/split/lost_gradients.h"
#include "passes/split/pieces.h"
#include "passes/split/roles.h"

static bool follows(const ps_plan *plan, const named_schedule *schedule) {
  return find_named_schedule(plan->layout.schedule) == schedule;
}

static void schedule_rank(ps_plan *plan, const module *m, int rank) {
  const named_schedule *schedule = find_named_schedule(plan->layout.schedule);
  if (!plan->layout.chunks && schedule && schedule->any_chunks && is_paddle(m)) {
    int stated = paddle_chunk_count(m);
    if (stated <= MAX_STAGES / plan->layout.pp && stated > schedule->chunks) plan->layout.chunks = stated;
  }
  schedule_plan(plan, NULL);
  plan->ranks += rank;
  plan->rank_count = 1;
  for (int s = 0; s < plan->stage_count; s++)
    if (plan->stage_rank[s] != rank) plan->stage_rank[s] = -1;
}

/* In our text a mark holds for the ops after it too. */
static int *follow_stage_marks(arena *a, const ps_plan *plan, const module *m, int first_stage) {
  int *stages = arena_ints(a, (size_t)m->op_count, NO_STAGE);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (o->stage != NO_STAGE && (o->stage >= plan->stage_count || plan->stage_rank[o->stage] < 0))
      fail_at(a->context, op_location(m, o), "stage %d is not on rank %d under %s", o->stage,
              plan->ranks->rank, plan->layout.schedule);
    stages[i] = o->stage != NO_STAGE ? o->stage : i ? stages[i - 1] : first_stage;
  }
  return stages;
}

/* NULL where the rank has one stage. */
static int *find_stages(arena *a, const ps_plan *plan, const module *m, const role *roles) {
  int *own = arena_ints(a, (size_t)plan->stage_count, NO_STAGE), chunks = 0;
  for (int s = 0; s < plan->stage_count; s++)
    if (plan->stage_rank[s] >= 0) own[chunks++] = s;
  if (chunks == 1) return NULL;
  if (!is_paddle(m)) return follow_stage_marks(a, plan, m, own[0]);
  int *stages = paddle_find_chunks(a, m, roles, chunks);
  for (int i = 0; i < m->op_count; i++) stages[i] = own[stages[i]];
  return stages;
}

/* Only 1F1B's order is safe on the one stream that splitting gives all messages. */
static void spread_over_streams(const rank_plan *rank) {
  for (int p = 0; p < rank->program_count; p++) {
    module *m = rank->programs[p].body;
    for (op *o = m->ops; o < m->ops + m->op_count; o++) {
      if (!(o->traits & (TRAIT_SENDS | TRAIT_RECEIVES))) continue;
      message_address to = m->dialect->address(m, o);
      const char *stream = o->traits & TRAIT_RECEIVES
                               ? "recv_stream"
                               : arena_format(m->store, "send_stream_%d", to.ring < 0 ? to.peer : to.ring);
      op_set_attr(m->store, o, attr_string("execution_stream", stream));
    }
  }
}

static bool has_halves(const rank_plan *rank) {
  for (int i = 0; i < rank->jobs.count; i++)
    if (rank->jobs.items[i].type == JOB_BACKWARD_B) return true;
  return false;
}

static bool has_opaque_ops(const module *m) {
  for (int i = 0; i < m->op_count; i++)
    if (m->ops[i].kind == OP_OPAQUE) return true;
  return false;
}

/* 1F1B's order is safe on one stream only between neighbours. A second ring in one direction means another
 * peer. */
static bool has_further_rings(const module *m) {
  int rings[2][2] = {{0}}, counts[2][2] = {{0}};
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if (!(o->traits & (TRAIT_SENDS | TRAIT_RECEIVES)) || o->role == ROLE_OPTIMIZE || o->role == ROLE_UNSET)
      continue;
    int sends = (o->traits & TRAIT_SENDS) != 0, ring = m->dialect->address(m, o).ring;
    if (counts[o->role][sends]++ && rings[o->role][sends] != ring) return true;
    rings[o->role][sends] = ring;
  }
  return false;
}

static void split_rank(arena *a, ps_plan *plan, rank_plan *rank, const module *m, const role *roles,
                       const int *stages) {
  bool needs_streams = plan->kind == PLAN_OF_RANKS && (!follows(plan, &schedule_1f1b) ||
                                                       plan->layout.overlap_messages || has_further_rings(m));
  part *parts = assign_parts(a, plan, rank, m, roles, stages);
  if (has_opaque_ops(m) && has_halves(rank)) m = halve_backward(plan->arena, a, m, &parts);
  if (is_paddle(m) && follows(plan, &schedule_fthenb)) /* as Paddle's FThenB, unlike its other passes, does */
    for (int i = 0; i < m->op_count; i++) parts[i].anonymous = parts[i].type == JOB_BACKWARD;
  cut_into_pieces(a, plan, rank, m, parts, JOB_FORWARD, plan->layout.cut_forward);
  cut_into_pieces(a, plan, rank, m, parts, JOB_BACKWARD, plan->layout.cut_backward);
  split_into_programs(plan, rank, m, parts);
  if (needs_streams) spread_over_streams(rank);
  if (is_paddle(m)) paddle_record_events(a, rank);
  const char *lost = find_lost_gradients(a, plan, rank);
  if (lost) notify(a->context, PS_WARNING, (location){.source = m->source}, "%s", lost);
}

ps_plan *compile_rank(arena *parent, const module *m, const ps_layout *layout, int rank) {
  ps_plan *plan = plan_new(parent, PLAN_OF_RANKS, layout);
  if (m->model)
    fail(parent->context, PS_ERROR_USAGE, "a model's config is a whole program; leave out --stage");
  if (plan->layout.optimizer) m = fit_program(plan->arena, m, layout);
  if (plan->layout.micro_batch_size || plan->layout.sequence)
    m = paddle_fill_sizes(plan->arena, m, &plan->layout);
  if (is_paddle(m)) paddle_check_merge(m, plan->layout.micro_batches);
  plan->source_module = m;
  if (rank < 0 || rank >= plan->layout.pp)
    fail(parent->context, PS_ERROR_USAGE, "there is no stage %d with --pp %d; stages count from 0", rank,
         plan->layout.pp);
  if (!m->op_count) fail_at(parent->context, (location){.source = m->source}, "the program is empty");
  if (plan->layout.recompute || plan->layout.selective_recompute || plan->layout.costs ||
      layout_is_bf16(&plan->layout))
    fail(parent->context, PS_ERROR_USAGE,
         "--recompute, --precision and --costs are for whole programs; leave them out with --stage");
  const op *minimize = find_minimize(m);
  if (minimize)
    notify(parent->context, PS_WARNING, op_location(m, minimize),
           "one rank's program is not differentiated, so this plan cannot run; write its gradients and "
           "updates, or "
           "split the whole program without --stage");
  schedule_rank(plan, m, rank);
  arena *scratch = arena_new(parent);
  const role *roles = find_roles(scratch, m);
  split_rank(scratch, plan, plan->ranks, m, roles, find_stages(scratch, plan, m, roles));
  arena_free(scratch);
  prove_plan(plan);
  require_memory_limit(plan);
  return plan;
}

/* Paddle's executor needs Paddle's job lists. Our own syntax takes any schedule. */
ps_plan *compile_graph(arena *parent, const module *m, const ps_layout *layout) {
  ps_layout given = layout_read_with_file(parent, layout);
  ps_plan *plan = plan_new(parent, is_paddle(m) ? PLAN_OF_RANKS : PLAN_OF_PROGRAM, &given);
  if (plan->layout.selective_recompute || plan->layout.costs || layout_is_bf16(&plan->layout) ||
      plan->layout.dp * plan->layout.tp > 1)
    fail(parent->context, PS_ERROR_USAGE,
         "--selective-recompute, --precision, --costs, --dp and --tp are for programs that pipesplit "
         "differentiates");
  if (plan->layout.recompute && is_paddle(m))
    fail(parent->context, PS_ERROR_USAGE,
         "a Paddle program takes no --recompute; use Paddle's own recompute");
  if (is_paddle_json(m))
    fail_at(parent->context, (location){.source = m->source},
            "to cut a whole Paddle program, give its text: str(program)");
  if (plan->layout.micro_batch_size || plan->layout.sequence)
    m = paddle_fill_sizes(plan->arena, m, &plan->layout);
  plan->source_module = m;
  plan->was_cut = true;
  int stage_count = schedule_stage_count(parent, &plan->layout);
  const role *roles = find_phases(parent, m);
  const int *placed = find_graph_stages(parent, m, roles, stage_count, &plan->layout);
  schedule_plan(plan, is_paddle(m)
                          ? NULL
                          : estimate_graph_costs(plan->arena, m, roles, placed, stage_count, &plan->layout));
  if (plan->layout.recompute) m = repeat_forward_ops(plan->arena, m, &roles, &placed);
  module **ranks = cut_graph(plan->arena, m, roles, placed, plan);
  for (int r = 0; r < plan->rank_count; r++) {
    arena *scratch = arena_new(parent);
    plan->ranks[r].jobs = with_gradients_in_order(plan->arena, plan->ranks[r].jobs, plan->stage_count);
    int *stages = arena_ints(scratch, (size_t)ranks[r]->op_count, NO_STAGE);
    for (int i = 0; i < ranks[r]->op_count; i++) stages[i] = ranks[r]->ops[i].stage;
    split_rank(scratch, plan, &plan->ranks[r], ranks[r], find_roles(scratch, ranks[r]), stages);
    arena_free(scratch);
  }
  prove_plan(plan);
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
