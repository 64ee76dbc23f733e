/* A line for each rank. */
#include <math.h>

#include "passes/show/view.h"

enum { MOST_LINES = 16 };

typedef struct rank_figures {
  long long ops;
  double parameters, busy;
} rank_figures;

static rank_figures count_rank(const plan_view *view, int r) {
  const rank_plan *rank = &view->plan->ranks[r];
  rank_figures figures = {0};
  for (int p = 0; p < rank->program_count; p++) {
    const sub_program *program = &rank->programs[p];
    job half = {.type = JOB_BACKWARD_B, .stage = program->stage};
    if (program->type == JOB_BACKWARD && plan_program_index(view->plan, half) >= 0)
      continue; /* the same ops again */
    const module *m = program->body;
    for (int i = 0; i < m->op_count; i++) {
      const op *o = &m->ops[i];
      figures.ops += !(o->traits & (TRAIT_KEEPS | TRAIT_TAKES));
      bool is_parameter = (o->traits & TRAIT_NAMED) && (o->traits & TRAIT_PERSISTS) && o->kind != OP_STATE;
      if (is_parameter && o->result_count)
        figures.parameters += fmax(0, (double)type_count(result_type(m, o, 0)));
    }
  }
  for (int i = 0; i < view->predicted[r].count; i++)
    figures.busy += view->predicted[r].bars[i].end - view->predicted[r].bars[i].start;
  return figures;
}

static void write_line(writer *out, const plan_view *view, int r) {
  const rank_plan *rank = &view->plan->ranks[r];
  writer stages = {.arena = view->arena};
  for (int s = 0; s < view->plan->stage_count; s++)
    if (view->plan->stage_rank[s] == rank->rank) write_format(&stages, "%s%d", stages.length ? "," : "", s);
  rank_figures figures = count_rank(view, r);
  write_format(out, "%4d  %-10s %9lld %14.0f %11s %12s\n", rank->rank, writer_text(&stages), figures.ops,
               figures.parameters,
               view->in_microseconds ? describe_time(view, figures.busy, false) : "unknown",
               rank->peak_bytes < 0 ? "unknown" : describe_bytes(view->arena, rank->peak_bytes));
}

/* Of many ranks, the first and last few, and the fullest. */
void write_rank_table(writer *out, const plan_view *view) {
  const ps_plan *plan = view->plan;
  int fullest = plan_fullest_rank(plan);
  write_format(out, "%4s  %-10s %9s %14s %11s %12s\n", "rank", "stages", "ops", "parameters", "time",
               "peak memory");
  for (int r = 0, previous = -1; r < plan->rank_count; r++) {
    if (r >= MOST_LINES / 2 && r < plan->rank_count - MOST_LINES / 2 && r != fullest) continue;
    if (r > previous + 1) write_text(out, " ...\n");
    write_line(out, view, previous = r);
  }
  if (view->in_microseconds)
    write_format(out, "predicted step: %s, %.1f%% idle\n",
                 describe_time(view, plan->predicted.step_microseconds, false),
                 100 * plan->predicted.bubble_rate);
}
