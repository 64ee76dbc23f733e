/* Reads the last step of what `run --trace` wrote. */
#include <math.h>

#include "ir/base/file.h"
#include "ir/base/json.h"
#include "passes/show/view.h"

static double figure(const json_document *d, const cJSON *item) {
  double number = json_number(d, item);
  if (fabs(number) > 1e18) json_fail(d, item, "this time is out of range");
  return number;
}

/* 0 for an event that is no job. */
static int64_t step_of(const json_document *d, const cJSON *event) {
  const cJSON *step = json_find(json_find(event, "args"), "step");
  return step ? json_int(d, step, 0, INT64_MAX) : 0;
}

/* A job's bar leaves out the time that it waited for its input. */
static void read_event(plan_view *view, const json_document *d, const cJSON *event, const int *row_of_rank,
                       bool *seen) {
  const ps_plan *plan = view->plan;
  const cJSON *args = json_need(d, event, "args"), *waited = json_find(args, "waited");
  job j = {.type = job_type_named(json_string(d, json_need(d, event, "name")))};
  if (j.type == JOB_TYPE_COUNT || job_is_message(j.type)) return;
  int64_t stage = json_int(d, json_need(d, args, "stage"), 0, INT32_MAX);
  int64_t micro_batch = json_int(d, json_need(d, args, "micro_batch"), 0, INT32_MAX);
  if (stage >= plan->stage_count || micro_batch >= plan->layout.micro_batches || plan->stage_rank[stage] < 0)
    json_fail(d, event, "the plan has no such job; give the trace of a run of this plan");
  j.stage = (int)stage;
  j.micro_batch = (int)micro_batch;
  bool *drawn =
      &seen[((size_t)j.stage * (size_t)plan->layout.micro_batches + (size_t)j.micro_batch) * JOB_TYPE_COUNT +
            j.type];
  if (*drawn) return; /* another process of the same pipeline position has shown it */
  *drawn = true;
  double start = figure(d, json_need(d, event, "ts")),
         end = start + fmax(0, figure(d, json_need(d, event, "dur")));
  bar b = {j, fmin(end, start + (waited ? fmax(0, figure(d, waited)) : 0)), end, 0};
  add_bar(view->arena, &view->measured[row_of_rank[plan->stage_rank[stage]]], b, &view->measured_end);
}

static void count_from_first_job(plan_view *view, const char *path) {
  double origin = INFINITY;
  for (int r = 0; r < view->plan->rank_count; r++) {
    const row *ran = &view->measured[r];
    if (ran->count != view->predicted[r].count)
      fail(view->arena->context, PS_ERROR_INPUT,
           "%s: rank %d computes %d jobs in the last step, but %d in the plan; give the trace of a run of "
           "this plan",
           path, view->plan->ranks[r].rank, ran->count, view->predicted[r].count);
    for (int i = 0; i < ran->count; i++) origin = fmin(origin, ran->bars[i].start);
  }
  view->measured_end = 0;
  for (int r = 0; r < view->plan->rank_count; r++) {
    for (int i = 0; i < view->measured[r].count; i++) {
      bar *b = &view->measured[r].bars[i];
      b->start -= origin;
      view->measured_end = fmax(view->measured_end, b->end -= origin);
    }
  }
}

void read_trace(plan_view *view, const char *path) {
  const ps_plan *plan = view->plan;
  arena *a = arena_new(view->arena);
  const json_document *d = json_parse(a, source_read(a, path));
  const cJSON *events = json_list(d, json_need(d, d->root, "traceEvents")), *event;
  int64_t last_step = 1;
  cJSON_ArrayForEach(event, events) {
    if (step_of(d, event) > last_step) last_step = step_of(d, event);
  }
  int *row_of_rank = arena_ints(a, (size_t)plan->layout.pp, 0);
  for (int r = 0; r < plan->rank_count; r++) row_of_rank[plan->ranks[r].rank] = r;
  bool *seen = arena_alloc(a, (size_t)plan->stage_count * (size_t)plan->layout.micro_batches, JOB_TYPE_COUNT);
  view->measured = arena_alloc(view->arena, (size_t)plan->rank_count, sizeof *view->measured);
  cJSON_ArrayForEach(event, events) {
    if (step_of(d, event) == last_step) read_event(view, d, event, row_of_rank, seen);
  }
  count_from_first_job(view, path);
  arena_free(a);
}
