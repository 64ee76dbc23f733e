/* Job lists with no program, and the forms in which other frameworks take them. */
#include "ir/base/file.h"
#include "passes/compile/prove.h"
#include "passes/order/schedule.h"
#include "passes/order/torch_csv.h"
#include "passes/timing/costs_file.h"
#include "passes/timing/simulate.h"
#include "pipesplit/schedule.h"

static costs_file costs_for(arena *a, ps_layout *layout) {
  if (!layout->costs) return (costs_file){.stages = unit_costs(a, schedule_stage_count(a, layout))};
  const json_document *document = json_parse(a, source_read(a, layout->costs));
  /* The costs are a stage's, so `auto` cannot choose how many stages there are; but lists can say. */
  int listed = costs_file_stage_count(document);
  if (layout_is_auto(layout) && !layout->chunks && listed <= MAX_STAGES) layout->chunks = listed / layout->pp;
  return read_costs_file(document, schedule_stage_count(a, layout));
}

static void require_fit(arena *a, const ps_plan *plan, const stage_costs *costs, double limit) {
  const timeline *t = simulate_plan(a, plan, costs);
  if (timeline_peak_memory(t) > memory_allowed(limit))
    fail(a->context, PS_ERROR_INPUT,
         "%s needs %.15g of memory on rank %d, but the memory limit is %.15g; raise it, or try --schedule "
         "auto",
         plan->layout.schedule, timeline_peak_memory(t), t->fullest_rank, limit);
}

static ps_plan *schedule_alone(arena *a, const ps_layout *given) {
  ps_layout layout = layout_read_with_file(a, given);
  costs_file costs = costs_for(a, &layout);
  if (layout.memory_limit && !costs.has_memory)
    fail(a->context, PS_ERROR_USAGE,
         "with no program, a memory limit needs --costs with \"memory\" in bytes");
  double limit = layout.memory_limit ? (double)layout.memory_limit : costs.memory_limit;
  ps_plan *plan = plan_new(a, PLAN_OF_JOBS, &layout);
  if (limit < MAX_EXACT_INTEGER && limit == (double)(int64_t)limit)
    plan->layout.memory_limit = (int64_t)limit;
  schedule_plan_within(plan, costs.stages, limit);
  if (limit > 0) require_fit(a, plan, costs.stages, limit);
  prove_plan(plan);
  return plan;
}

ps_status ps_plan_schedule(ps_context *context, const ps_layout *layout, ps_plan **plan) {
  trap t;
  *plan = NULL;
  if (TRAP(context, &t)) {
    *plan = schedule_alone(&t.scratch, layout);
    arena_detach((*plan)->arena);
  }
  return trap_close(&t);
}

ps_status ps_plan_write_torch_csv(const ps_plan *plan, const ps_output *output) {
  trap t;
  if (TRAP(plan->arena->context, &t)) {
    if (plan->rank_count != plan->layout.pp)
      fail(plan->arena->context, PS_ERROR_USAGE,
           "torch's CSV has a row for every rank, but this plan holds %d of %d", plan->rank_count,
           plan->layout.pp);
    writer *out = writer_open(&t.scratch, output);
    write_torch_csv(out, pipeline_of_plan(&t.scratch, plan));
    writer_close(out);
  }
  return trap_close(&t);
}

static void write_paddle_jobs(arena *a, const ps_layout *layout, int rank, const ps_output *output) {
  if (rank < 0 || rank >= layout->pp)
    fail(a->context, PS_ERROR_USAGE, "with --pp %d the stages are 0 to %d, not %d", layout->pp,
         layout->pp - 1, rank);
  const job_list *jobs = &schedule_as_paddle(a, layout, layout->split_backward)->jobs[rank];
  writer *out = writer_open(a, output);
  write_text(out, "{\"jobs\": [");
  for (int i = 0; i < jobs->count; i++)
    write_format(out, "%s\"%s:%d\"", i ? ", " : "", paddle_job_type(a, layout, jobs->items[i]),
                 jobs->items[i].micro_batch);
  write_text(out, "]}\n");
  writer_close(out);
}

ps_status ps_schedule_write_paddle(ps_context *context, const ps_layout *layout, int rank,
                                   const ps_output *output) {
  trap t;
  if (TRAP(context, &t)) {
    ps_layout checked = layout_read(&t.scratch, layout);
    write_paddle_jobs(&t.scratch, &checked, rank, output);
  }
  return trap_close(&t);
}
