#include "passes/planner/without_limit.h"

#include "passes/costs/hints.h"
#include "passes/schedules/schedules.h"
#include "passes/search/thrift.h"
#include "passes/timing/simulate.h"

typedef struct shortlist {
  choice *items;
  int count;
  double budget;
} shortlist;

static void add(const planner *p, shortlist *list, choice c) {
  list->items = arena_grow(p->arena, list->items, (size_t)list->count, sizeof *list->items);
  list->items[list->count++] = c;
}

static void add_named(const planner *p, shortlist *list, choice c) {
  for (const named_schedule *const *named = named_schedules; *named; named++) {
    if (!schedule_suits(*named, c.placed)) continue;
    c.schedule = (*named)->name;
    ps_plan *plan = schedule_choice(p, &c);
    if (predicted_time(p, plan) <= list->budget) add(p, list, c);
    ps_plan_destroy(plan);
  }
}

/* The search goes by an estimate of memory; only a compiled plan knows its peak. */
static choice least_peak(const planner *p, const shortlist *list) {
  int best = 0;
  int64_t least = INT64_MAX;
  for (int i = 0; list->count > 1 && i < list->count; i++) {
    ps_plan *plan = compile_choice(p, &list->items[i]);
    int64_t peak = plan->ranks[plan_fullest_rank(plan)].peak_bytes;
    if (peak < least) least = peak, best = i;
    ps_plan_destroy(plan);
  }
  return list->items[best];
}

static choice choose_order(const planner *p, const choice *choices) {
  search_request requests[3];
  for (int i = 0; i < p->placement_count; i++) requests[i] = request_order(p, &choices[i], 0, 1);
  int best = 0;
  search_result fastest = search_placements(p->arena, requests, p->placement_count, &best);
  shortlist list = {.budget = time_to_spare_memory(fastest.time)};
  search_result found = spare_memory(p->arena, requests, p->placement_count, fastest, list.budget, &best);
  add(p, &list, choices[best]);
  list.items[0].found = found;
  for (int i = 0; i < p->placement_count; i++) add_named(p, &list, choices[i]);
  return least_peak(p, &list);
}

static choice cut_for_speed(const planner *p, const pipeline *placed) {
  stage_terms *terms = arena_alloc(p->arena, (size_t)placed->stage_count, sizeof *terms);
  for (int s = 0; s < placed->stage_count; s++) terms[s].recomputes = p->layout.recompute;
  return choose_stages(p, placed, terms);
}

choice choose_without_limit(planner *p) {
  if (!layout_is_auto(&p->layout)) return cut_for_speed(p, p->placements[0]);
  trap *call = p->arena->context->trap;
  quietness was_quiet = trap_report_only_errors(call);
  add_memory_loads(p->arena, &p->loads, &p->layout);
  choice choices[3];
  for (int i = 0; i < p->placement_count; i++) choices[i] = cut_for_speed(p, p->placements[i]);
  choice chosen = choose_order(p, choices);
  call->quiet = was_quiet;
  return chosen;
}
