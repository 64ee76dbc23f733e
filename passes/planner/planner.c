#include "passes/planner/planner.h"

#include <math.h>

#include "passes/autodiff/gradient_flow.h"
#include "passes/driver/compile.h"
#include "passes/timing/simulate.h"

static void add_placement(planner *p, int chunks, placement where) {
  const ps_layout *l = &p->layout;
  p->placements[p->placement_count++] = pipeline_new(p->arena, l->pp, chunks, l->micro_batches, where);
}

/* `auto` tries one chunk and both placements of two, unless --chunks or the stage marks say how many. */
static void list_placements(planner *p) {
  const ps_layout *l = &p->layout;
  if (!layout_is_auto(l)) {
    p->placements[p->placement_count++] = schedule_placement(p->arena, l);
    return;
  }
  int chunks = l->chunks;
  if (!chunks && p->marked_stages % l->pp == 0) chunks = p->marked_stages / l->pp;
  bool room_for_two = 2 * l->pp <= MAX_STAGES && 2 * (int64_t)l->pp * l->micro_batches <= MAX_STAGE_RUNS;
  if (!chunks && (l->pp == 1 || !room_for_two)) chunks = 1;
  if (!chunks) add_placement(p, 1, PLACEMENT_LOOPED);
  add_placement(p, chunks ? chunks : 2, PLACEMENT_LOOPED);
  if (chunks != 1 && l->pp > 1) add_placement(p, chunks ? chunks : 2, PLACEMENT_V);
}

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
  return (search_request){c->placed, costs, memory_limit, layout_objective(p->arena, &p->layout), effort};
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

static choice choose_without_limit(const planner *p) {
  choice choices[3] = {{0}};
  search_request requests[3];
  int best = 0;
  for (int i = 0; i < p->placement_count; i++) {
    stage_terms *terms = arena_alloc(p->arena, (size_t)p->placements[i]->stage_count, sizeof *terms);
    for (int s = 0; s < p->placements[i]->stage_count; s++) terms[s].recomputes = p->layout.recompute;
    choices[i] = choose_stages(p, p->placements[i], terms);
    requests[i] = request_order(p, &choices[i], 0, 1);
  }
  if (!layout_is_auto(&p->layout)) return choices[0];
  search_result found = search_placements(p->arena, requests, p->placement_count, &best);
  choices[best].found = found;
  return choices[best];
}

static void note_recomputation(const planner *p, const choice *c) {
  writer stages = {.arena = p->arena};
  for (int s = 0; !p->layout.recompute && s < c->placed->stage_count; s++)
    if (c->recompute[s]) write_format(&stages, "%s%d", stages.length ? ", " : "", s);
  if (stages.length)
    notify(p->arena->context, PS_NOTE, (location){0},
           "auto: to fit the memory limit, these stages recompute: %s", writer_text(&stages));
}

static void note_named_choice(const planner *p, const choice *c, ps_plan *plan) {
  search_request request = request_order(p, c, 0, 0);
  double bound = plan->predicted.lower_bound = search_schedule(p->arena, &request).lower_bound;
  double time = request.objective == OBJECTIVE_SPAN ? plan->predicted.span : plan->predicted.makespan;
  notify(p->arena->context, PS_NOTE, (location){0},
         "auto: %s is the fastest found that fits: %.9g, which is %.3f%% above the lower bound of %.9g with "
         "no limit",
         plan->layout.schedule, time, bound > 0 ? 100 * fmax(0, time / bound - 1) : 0, bound);
}

ps_plan *plan_program(arena *parent, const module *program, const module *undivided,
                      const ps_layout *layout) {
  planner p = {.arena = arena_new(parent), .program = program, .layout = *layout};
  p.marked_stages = count_marked_stages(program);
  list_placements(&p);
  arena *loads = arena_new(p.arena);
  p.loads = find_loads(loads, program, undivided, layout);
  choice chosen = layout->memory_limit ? choose_within_limit(&p) : choose_without_limit(&p);
  arena_free(loads);
  note_chosen_cuts(p.arena, program, chosen.cuts, chosen.placed->stage_count);
  note_recomputation(&p, &chosen);
  ps_plan *plan = compile_choice(&p, &chosen);
  if (layout_is_auto(layout) && !chosen.found.order) note_named_choice(&p, &chosen, plan);
  arena_adopt(parent, plan->arena);
  arena_free(p.arena);
  return plan;
}
