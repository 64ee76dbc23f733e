#include "passes/show/view.h"

#include <math.h>

#include "ir/base/memory_map.h"
#include "passes/timing/simulate.h"

void add_bar(arena *a, row *r, bar added, double *end) {
  r->bars = arena_grow(a, r->bars, (size_t)r->count, sizeof added);
  r->bars[r->count++] = added;
  *end = fmax(*end, added.end);
}

const char *describe_layout(const plan_view *view) {
  const ps_plan *plan = view->plan;
  const ps_layout *l = &plan->layout;
  writer out = {.arena = view->arena};
  write_format(&out, "%s: %d rank%s, %d stage%s, %d micro-batch%s", l->schedule, l->pp, l->pp == 1 ? "" : "s",
               plan->stage_count, plan->stage_count == 1 ? "" : "s", l->micro_batches,
               l->micro_batches == 1 ? "" : "es");
  if (l->tp * l->dp > 1) write_format(&out, ", tp %d, dp %d", l->tp, l->dp);
  if (plan->hardware) write_format(&out, ", on %d x %s", l->pp * l->tp * l->dp, plan->hardware);
  return writer_text(&out);
}

const char *describe_time(const plan_view *view, double time, bool measured) {
  if (!measured && !view->in_microseconds) return arena_format(view->arena, "%.6g", time);
  const char *unit = time >= 1e6 ? "s" : time >= 1e3 ? "ms" : "us";
  return arena_format(view->arena, "%.4g %s", time / (time >= 1e6 ? 1e6 : time >= 1e3 ? 1e3 : 1), unit);
}

static void predict_row(plan_view *view, int r, const rank_timeline *times, const stage_costs *costs) {
  const ps_plan *plan = view->plan;
  const rank_plan *rank = &plan->ranks[r];
  for (int i = 0; i < times->finished; i++) {
    const timed_job *t = &times->jobs[i];
    bar b = {rank->jobs.items[i], t->start, t->end, t->memory};
    if (plan->kind != PLAN_OF_JOBS) b.memory = rank->memory ? (double)rank->memory->live_bytes[i] : 0;
    for (int s = 0; b.job.type == JOB_OPT && s < plan->stage_count; s++)
      if (plan->stage_rank[s] == rank->rank) b.end += costs[s].opt;
    if (!job_is_message(b.job.type)) add_bar(view->arena, &view->predicted[r], b, &view->predicted_end);
  }
}

plan_view make_view(arena *a, const ps_plan *plan, const ps_show_options *options) {
  plan_view view = {.arena = a, .plan = plan};
  read_options(a->context, &view.options, sizeof view.options, options);
  view.in_microseconds = plan->predicted.step_microseconds > 0;
  view.memory_in_bytes = plan->kind != PLAN_OF_JOBS;
  const stage_costs *costs = plan->costs ? plan->costs : unit_costs(a, plan->stage_count);
  const timeline *t = simulate_plan(a, plan, costs);
  view.predicted = arena_alloc(a, (size_t)plan->rank_count, sizeof *view.predicted);
  for (int r = 0; r < plan->rank_count; r++) predict_row(&view, r, &t->ranks[r], costs);
  return view;
}
