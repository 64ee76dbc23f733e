#include "passes/order/schedule.h"

#include <string.h>
#include <strings.h>

#include "ir/base/registry.h"
#include "ir/base/writer.h"
#include "passes/order/order_messages.h"
#include "passes/order/registered_schedule.h"
#include "passes/order/torch_csv.h"
#include "passes/schedules/schedules.h"
#include "passes/search/thrift.h"
#include "passes/timing/simulate.h"

static const char *list_names(arena *a, bool only_paddles) {
  writer names = {.arena = a};
  for (const named_schedule *const *s = named_schedules; *s; s++)
    if (!only_paddles || (*s)->list_as_paddle)
      write_format(&names, "%s%s", names.length ? ", " : "", (*s)->name);
  if (!only_paddles) write_registered_names(&names, ENTRY_SCHEDULE);
  return writer_text(&names);
}

static const named_schedule *need_named_schedule(arena *a, const char *name) {
  const named_schedule *schedule = find_named_schedule(name);
  if (!schedule) schedule = find_registered_schedule(a->context, name);
  if (!schedule)
    fail(a->context, PS_ERROR_USAGE, "there is no schedule '%.200s'; choose %s, auto, or a FILE.csv", name,
         list_names(a, false));
  return schedule;
}

static pipeline *place_named(arena *a, const named_schedule *schedule, const ps_layout *layout) {
  int chunks = layout->chunks ? layout->chunks : schedule->chunks;
  if (chunks != schedule->chunks && !schedule->any_chunks)
    fail(a->context, PS_ERROR_USAGE,
         "%s has %d chunk%s a rank, not %d; leave --chunks out, or choose interleaved, looped-bfs, zbvpp or "
         "auto",
         schedule->name, schedule->chunks, schedule->chunks == 1 ? "" : "s", chunks);
  pipeline *p = pipeline_new(a, layout->pp, chunks, layout->micro_batches, schedule->placement);
  if (!schedule_suits(schedule, p))
    fail(a->context, PS_ERROR_INPUT,
         "%s on %d ranks needs %d micro-batches or more, not %d; zbv takes any number", schedule->name,
         p->rank_count, p->stage_count, p->micro_batches);
  return p;
}

objective layout_objective(arena *a, const ps_layout *layout) {
  if (!layout->objective || strcasecmp(layout->objective, "makespan") == 0) return OBJECTIVE_MAKESPAN;
  if (strcasecmp(layout->objective, "span") == 0) return OBJECTIVE_SPAN;
  fail(a->context, PS_ERROR_USAGE, "there is no objective '%.200s'; choose makespan or span",
       layout->objective);
}

bool layout_is_auto(const ps_layout *layout) { return strcasecmp(layout->schedule, "auto") == 0; }

static bool names_a_file(const ps_layout *layout) {
  const char *dot = strrchr(layout->schedule, '.');
  return dot && strcasecmp(dot, ".csv") == 0;
}

ps_layout layout_read_with_file(arena *a, const ps_layout *given) {
  ps_layout layout;
  read_options(a->context, &layout, sizeof layout, given);
  layout.size = sizeof layout;
  if (layout.schedule && names_a_file(&layout) && !(layout.pp && layout.micro_batches)) {
    const pipeline *p = read_torch_csv(a, layout.schedule);
    if (!layout.pp) layout.pp = p->rank_count;
    if (!layout.micro_batches) layout.micro_batches = p->micro_batches;
  }
  return layout_read(a, &layout);
}

static pipeline *read_file_for(arena *a, const ps_layout *layout) {
  pipeline *p = read_torch_csv(a, layout->schedule);
  location file = {.source = &(source){.name = layout->schedule}};
  if (p->rank_count != layout->pp || p->micro_batches != layout->micro_batches)
    fail_at(a->context, file,
            "this schedule is for --pp %d --micro-batches %d, not --pp %d --micro-batches %d", p->rank_count,
            p->micro_batches, layout->pp, layout->micro_batches);
  if (layout->chunks && layout->chunks != p->stage_count / p->rank_count)
    fail_at(a->context, file, "this schedule has %d stages on %d ranks, not %d on each; leave --chunks out",
            p->stage_count, p->rank_count, layout->chunks);
  return p;
}

pipeline *schedule_placement(arena *a, const ps_layout *layout) {
  if (names_a_file(layout)) return pipeline_like(a, read_file_for(a, layout));
  if (layout_is_auto(layout))
    return pipeline_new(a, layout->pp, layout->chunks ? layout->chunks : 1, layout->micro_batches,
                        PLACEMENT_LOOPED);
  return place_named(a, need_named_schedule(a, layout->schedule), layout);
}

int schedule_stage_count(arena *a, const ps_layout *layout) {
  return schedule_placement(a, layout)->stage_count;
}

static const named_schedule *need_paddle_schedule(arena *a, const char *name) {
  const named_schedule *schedule = find_named_schedule(name);
  if (!schedule || !schedule->list_as_paddle)
    fail(a->context, PS_ERROR_USAGE, "Paddle has no schedule '%.200s'; choose one of %s", name,
         list_names(a, true));
  return schedule;
}

pipeline *schedule_as_paddle(arena *a, const ps_layout *layout, bool split_backward) {
  const named_schedule *schedule = need_paddle_schedule(a, layout->schedule);
  pipeline *p = place_named(a, schedule, layout);
  if (split_backward && schedule == &schedule_interleaved && p->micro_batches == p->rank_count)
    list_vpp_split_backward(p);
  else
    schedule->list_as_paddle(p);
  add_opt_jobs(p);
  return p;
}

const char *paddle_job_type(arena *a, const ps_layout *layout, job j) {
  if (j.type == JOB_OPT) return "optimizer";
  if (!need_named_schedule(a, layout->schedule)->any_chunks) return job_type_name(j.type);
  return arena_format(a, "%s%d", job_type_name(j.type), j.stage / layout->pp);
}

static void fill_plan(ps_plan *plan, pipeline *p, const stage_costs *costs) {
  if (plan->layout.dp > 1) add_reduce_grad_jobs(p);
  plan_set_size(plan, p->stage_count, p->rank_count);
  for (int stage = 0; stage < p->stage_count; stage++) plan->stage_rank[stage] = p->stage_rank[stage];
  for (int r = 0; r < p->rank_count; r++)
    for (int i = 0; i < p->jobs[r].count; i++)
      job_list_add(plan->arena, &plan->ranks[r].jobs, p->jobs[r].items[i]);
  plan->layout.chunks = p->stage_count / p->rank_count;
  plan->predicted = simulate(p->arena, p, costs)->predicted;
  plan->predicted.on_one_stream = simulate_one_stream(p->arena, p, costs);
  plan->has_prediction = true;
  plan->costs = arena_copy(plan->arena, costs, (size_t)p->stage_count, sizeof *costs);
}

static void fill_with_messages(ps_plan *plan, const pipeline *computing, const stage_costs *costs) {
  arena *a = arena_new(plan->arena);
  pipeline *p = order_messages(a, computing, costs);
  add_opt_jobs(p);
  fill_plan(plan, p, costs);
  arena_free(a);
}

void schedule_plan_found(ps_plan *plan, const search_result *found, const stage_costs *costs) {
  fill_with_messages(plan, found->order, costs);
  plan->layout.schedule = "auto";
  plan->predicted.lower_bound = found->lower_bound;
  double excess = found->lower_bound > 0 ? fmax(0, found->time / found->lower_bound - 1) : 0;
  notify(plan->arena->context, PS_NOTE, (location){0},
         "auto: %s %.9g, which is %.3f%% above the lower bound of %.9g",
         layout_objective(plan->arena, &plan->layout) == OBJECTIVE_SPAN ? "span" : "makespan", found->time,
         100 * excess, found->lower_bound);
}

static void fill_by_search(arena *a, ps_plan *plan, const pipeline *looped, const stage_costs *costs,
                           double limit) {
  int chunks = looped->stage_count / looped->rank_count, chosen;
  objective goal = layout_objective(a, &plan->layout);
  const pipeline *v = pipeline_new(a, looped->rank_count, chunks, looped->micro_batches, PLACEMENT_V);
  const search_request requests[] = {{looped, costs, limit, goal, 1, suitable_listers(a, looped), 0},
                                     {v, costs, limit, goal, 1, suitable_listers(a, v), 0}};
  int count = chunks > 1 && looped->rank_count > 1 ? 2 : 1;
  search_result found = search_placements(a, requests, count, &chosen);
  if (!found.order)
    fail(a->context, PS_ERROR_INPUT,
         "no schedule fits the memory limit of %.15g; the least that any needs is %.15g, on rank %d", limit,
         found.least_memory, found.fullest_rank);
  if (limit == 0) found = spare_memory(a, requests, count, found, time_to_spare_memory(found.time), &chosen);
  schedule_plan_found(plan, &found, costs);
}

static void fill_by_name(arena *a, ps_plan *plan, pipeline *placed, const stage_costs *costs) {
  const named_schedule *schedule = need_named_schedule(a, plan->layout.schedule);
  if (plan->kind == PLAN_OF_RANKS || schedule->keeps_paddle_messages) {
    fill_plan(plan, schedule_as_paddle(a, &plan->layout, plan->layout.split_backward), costs);
  } else {
    schedule->list ? schedule->list(placed) : list_registered_schedule(schedule, placed);
    fill_with_messages(plan, placed, costs);
  }
  plan->layout.schedule = schedule->name;
}

void schedule_plan_within(ps_plan *plan, const stage_costs *costs, double memory_limit) {
  arena *a = arena_new(plan->arena);
  const ps_layout *layout = &plan->layout;
  layout_objective(a, layout);
  if (plan->kind == PLAN_OF_RANKS) need_paddle_schedule(a, layout->schedule);
  pipeline *p = names_a_file(layout) ? read_file_for(a, layout) : schedule_placement(a, layout);
  if (!costs) costs = unit_costs(a, p->stage_count);
  if (names_a_file(layout)) {
    warn_of_gradient_order(p, layout->schedule);
    fill_with_messages(plan, p, costs);
  } else if (layout_is_auto(layout)) {
    fill_by_search(a, plan, p, costs, memory_limit);
  } else {
    fill_by_name(a, plan, p, costs);
  }
  arena_free(a);
}

void schedule_plan(ps_plan *plan, const stage_costs *costs) {
  schedule_plan_within(plan, costs, costs ? (double)plan->layout.memory_limit : 0);
}
