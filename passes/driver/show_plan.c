/* A plan is proved before it is drawn. */
#include "passes/compile/prove.h"
#include "passes/show/view.h"

static void show(arena *a, ps_plan *plan, const ps_show_options *options, const ps_output *output) {
  if (!plan->verdict) prove_plan(plan);
  plan_view view = make_view(a, plan, options);
  if (view.options.trace) read_trace(&view, view.options.trace);
  writer *out = writer_open(a, output);
  switch (view.options.format) {
    case PS_SHOW_TEXT: write_timeline_text(out, &view); break;
    case PS_SHOW_HTML: write_timeline_page(out, &view); break;
    case PS_SHOW_TABLE: write_rank_table(out, &view); break;
    default: fail(a->context, PS_ERROR_USAGE, "there is no such format to show a plan in");
  }
  writer_close(out);
}

ps_status ps_plan_show(ps_plan *plan, const ps_show_options *options, const ps_output *output) {
  trap t;
  if (TRAP(plan->arena->context, &t)) show(&t.scratch, plan, options, output);
  return trap_close(&t);
}
