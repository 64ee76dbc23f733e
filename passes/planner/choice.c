#include "passes/planner/choice.h"

#include <math.h>

#include "passes/autodiff/gradient_flow.h"
#include "passes/compile/stages.h"
#include "passes/schedules/schedules.h"
#include "passes/timing/simulate.h"

choice choose_stages(const planner *p, const pipeline *placed, const stage_terms *terms) {
  int stages = placed->stage_count;
  bool *recompute = arena_alloc(p->arena, (size_t)stages, sizeof *recompute);
  for (int s = 0; s < stages; s++) recompute[s] = terms[s].recomputes;
  choice c = {.schedule = p->layout.schedule, .placed = placed, .recompute = recompute};
  c.cuts = p->marked_stages == stages
               ? marked_cuts(p->arena, p->program)
               : choose_cuts(p->arena, &p->loads, terms, stages, p->layout.micro_batches);
  if (c.cuts) c.costs = sum_stage_costs(p->arena, &p->loads, c.cuts, recompute, stages);
  return c;
}

/* Putting backward_w off would hold on to what was remade. So under a memory limit, a stage that recomputes
 * is searched with all of its backward pass as backward_b, and runs it as one job. */
search_request request_order(const planner *p, const choice *c, double memory_limit, double effort) {
  stage_costs *costs = arena_copy(p->arena, c->costs, (size_t)c->placed->stage_count, sizeof *costs);
  for (int s = 0; s < c->placed->stage_count; s++) {
    if (!c->recompute[s] || !p->layout.memory_limit) continue;
    costs[s].backward_b += costs[s].backward_w;
    costs[s].backward_w = 0;
  }
  return (search_request){c->placed,
                          costs,
                          memory_limit,
                          layout_objective(p->arena, &p->layout),
                          effort,
                          suitable_listers(p->arena, c->placed),
                          0};
}

static pipeline *join_recomputed_halves(arena *a, const pipeline *order, const bool *recompute) {
  pipeline *joined = pipeline_like(a, order);
  for (int r = 0; r < order->rank_count; r++) {
    for (int i = 0; i < order->jobs[r].count; i++) {
      job j = order->jobs[r].items[i];
      if (recompute[j.stage] && j.type == JOB_BACKWARD_B) j.type = JOB_BACKWARD;
      if (!recompute[j.stage] || j.type != JOB_BACKWARD_W) add_job(joined, j.type, j.stage, j.micro_batch);
    }
  }
  return joined;
}

/* A rank's opt follows its last job; with clipping, every rank's last job. */
static double predict_step(const planner *p, const ps_plan *plan) {
  arena *a = arena_new(plan->arena);
  const op *minimize = find_minimize(p->program);
  const timeline *t = simulate_plan(a, plan, plan->costs);
  double *ends = arena_alloc(a, (size_t)plan->rank_count, sizeof *ends), step = 0;
  for (int r = 0; r < plan->rank_count; r++)
    ends[r] = minimize && op_attr(minimize, "clip_norm") ? t->predicted.makespan : t->ranks[r].last_end;
  for (int s = 0; s < plan->stage_count; s++)
    step = fmax(step, ends[plan->stage_rank[s]] += plan->costs[s].opt);
  arena_free(a);
  return round(1000 * step) / 1000;
}

ps_plan *schedule_choice(const planner *p, const choice *c) {
  ps_plan *plan = plan_new(p->arena, PLAN_OF_PROGRAM, &p->layout);
  plan->layout.schedule = arena_format(plan->arena, "%s", c->schedule);
  plan->layout.chunks = c->placed->stage_count / c->placed->rank_count;
  search_result found = c->found;
  if (found.order && p->layout.memory_limit)
    found.order = join_recomputed_halves(plan->arena, found.order, c->recompute);
  if (found.order)
    schedule_plan_found(plan, &found, c->costs);
  else
    schedule_plan(plan, c->costs);
  plan->predicted.step_microseconds = predict_step(p, plan);
  return plan;
}

ps_plan *compile_choice(const planner *p, const choice *c) {
  ps_plan *plan = schedule_choice(p, c);
  compile_stages(plan, apply_cuts(plan->arena, p->program, c->cuts, plan->stage_count), c->recompute);
  return plan;
}

double predicted_time(const planner *p, const ps_plan *plan) {
  return layout_objective(p->arena, &p->layout) == OBJECTIVE_SPAN ? plan->predicted.span
                                                                  : plan->predicted.makespan;
}
