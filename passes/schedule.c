#include "passes/schedule.h"

#include "ir/writer.h"
#include "passes/order_messages.h"
#include "passes/schedules/schedules.h"
#include "passes/simulate.h"

static const char *list_names(arena *a, bool only_paddles) {
  writer names = {.arena = a};
  for (const named_schedule *const *s = named_schedules; *s; s++)
    if (!only_paddles || (*s)->list_as_paddle)
      write_format(&names, "%s%s", names.length ? ", " : "", (*s)->name);
  return writer_text(&names);
}

static const named_schedule *need_named_schedule(arena *a, const char *name) {
  const named_schedule *schedule = find_named_schedule(name);
  if (!schedule)
    fail(a->context, PS_ERROR_USAGE, "there is no schedule '%.200s'; choose one of %s", name,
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

pipeline *schedule_placement(arena *a, const ps_layout *layout) {
  return place_named(a, need_named_schedule(a, layout->schedule), layout);
}

int schedule_stage_count(arena *a, const ps_layout *layout) {
  return schedule_placement(a, layout)->stage_count;
}

pipeline *schedule_as_paddle(arena *a, const ps_layout *layout, bool split_backward) {
  const named_schedule *schedule = find_named_schedule(layout->schedule);
  if (!schedule || !schedule->list_as_paddle)
    fail(a->context, PS_ERROR_USAGE, "Paddle has no schedule '%.200s'; choose one of %s", layout->schedule,
         list_names(a, true));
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

static void fill_plan(ps_plan *plan, const pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++) plan->stage_rank[stage] = p->stage_rank[stage];
  for (int r = 0; r < p->rank_count; r++)
    for (int i = 0; i < p->jobs[r].count; i++)
      job_list_add(plan->arena, &plan->ranks[r].jobs, p->jobs[r].items[i]);
}

void schedule_plan(ps_plan *plan, const stage_costs *costs) {
  arena *a = arena_new(plan->arena);
  const named_schedule *schedule = need_named_schedule(a, plan->layout.schedule);
  pipeline *p = place_named(a, schedule, &plan->layout);
  plan_set_size(plan, p->stage_count, p->rank_count);
  if (!costs) costs = unit_costs(a, p->stage_count);
  if (plan->kind == PLAN_OF_RANKS || schedule->keeps_paddle_messages) {
    p = schedule_as_paddle(a, &plan->layout, false);
  } else {
    schedule->list(p);
    p = order_messages(a, p, costs);
    add_opt_jobs(p);
  }
  fill_plan(plan, p);
  plan->layout.schedule = schedule->name;
  plan->layout.chunks = p->stage_count / p->rank_count;
  plan->predicted = simulate(a, p, costs)->predicted;
  plan->has_prediction = true;
  arena_free(a);
}
