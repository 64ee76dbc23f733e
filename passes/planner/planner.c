#include "passes/planner/planner.h"

#include <math.h>

#include "passes/planner/within_limit.h"
#include "passes/planner/without_limit.h"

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
  double time = predicted_time(p, plan);
  notify(p->arena->context, PS_NOTE, (location){0},
         "auto: %s %s: %.9g, which is %.3f%% above the lower bound of %.9g with "
         "no limit",
         plan->layout.schedule,
         p->layout.memory_limit ? "is the fastest found that fits"
                                : "needs the least memory within 0.5% of the best time",
         time, bound > 0 ? 100 * fmax(0, time / bound - 1) : 0, bound);
}

ps_plan *plan_program(arena *parent, const module *program, const program_origin *from,
                      const ps_layout *layout) {
  planner p = {.arena = arena_new(parent), .program = program, .layout = *layout};
  p.marked_stages = count_marked_stages(program);
  list_placements(&p);
  arena *loads = arena_new(p.arena);
  p.loads = find_loads(loads, program, from, layout);
  choice chosen = layout->memory_limit ? choose_within_limit(&p) : choose_without_limit(&p);
  const char *hardware = p.loads.hardware ? arena_format(p.arena, "%s", p.loads.hardware->name) : NULL;
  arena_free(loads);
  note_chosen_cuts(p.arena, program, chosen.cuts, chosen.placed->stage_count);
  note_recomputation(&p, &chosen);
  ps_plan *plan = compile_choice(&p, &chosen);
  if (layout_is_auto(layout) && !chosen.found.order) note_named_choice(&p, &chosen, plan);
  if (hardware) plan->hardware = arena_format(plan->arena, "%s", hardware);
  arena_adopt(parent, plan->arena);
  arena_free(p.arena);
  return plan;
}
