/* Cuts a forward program into stages: runs of ops in program order. */
#include "passes/estimate.h"
#include "passes/passes.h"

static int count_marked_stages(const module *m) {
  int stage = 0;
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (o->stage == NO_STAGE) continue;
    if (o->stage < stage)
      fail_at(module_context(m), op_location(m, o),
              "stage %d follows stage %d; stage marks must not fall, so move this op up or renumber it",
              o->stage, stage);
    stage = o->stage;
  }
  return stage + 1;
}

static void follow_marks(module *m) {
  for (int i = 0; i < m->op_count; i++)
    if (m->ops[i].stage == NO_STAGE) m->ops[i].stage = i ? m->ops[i - 1].stage : 0;
}

/* Fills each stage up to `most`, but leaves an op for each later stage. Returns whether all ops found room.
 */
static bool fill_stages(module *m, const op_costs *costs, int stage_count, double most) {
  int stage = 0, ops_left = 0;
  for (int i = 0; i < m->op_count; i++) ops_left += costs[i].forward > 0;
  double load = 0;
  for (int i = 0; i < m->op_count; i++) {
    double cost = costs[i].forward + costs[i].backward_b + costs[i].backward_w;
    if (cost > 0 && load > 0 && (load + cost > most || ops_left < stage_count - stage)) stage++, load = 0;
    if (stage == stage_count || cost > most) return false;
    ops_left -= cost > 0;
    load += cost;
    m->ops[i].stage = stage;
  }
  return true;
}

static void choose_cuts(arena *scratch, module *m, int stage_count) {
  const op_costs *costs = estimate_ops(scratch, m);
  double low = 0, high = 1;
  for (int i = 0; i < m->op_count; i++)
    high += 2 * (costs[i].forward + costs[i].backward_b + costs[i].backward_w);
  for (int round = 0; stage_count > 1 && round < 32; round++) {
    double middle = (low + high) / 2;
    *(fill_stages(m, costs, stage_count, middle) ? &high : &low) = middle;
  }
  fill_stages(m, costs, stage_count, high);
}

static void report_cuts(arena *scratch, const module *m, int marked, int stage_count) {
  enum { MOST_LISTED = 16 };
  writer note = {.arena = scratch};
  if (marked > 1)
    write_format(&note, "the stage marks give %d stages, but the layout has %d; ", marked, stage_count);
  write_text(&note, stage_count == 1 ? "chose no cuts" : "chose the cuts by cost");
  for (int i = 1; i < m->op_count && stage_count <= MOST_LISTED; i++)
    if (m->ops[i].stage != m->ops[i - 1].stage)
      write_format(&note, "%s%d", m->ops[i].stage == 1 ? ": before line " : ", ", m->ops[i].line);
  notify(scratch->context, PS_NOTE, (location){.source = m->source}, "%s", writer_text(&note));
}

module *partition(arena *store, const module *m, int stage_count) {
  module *out = copy_module(store, m);
  int marked = count_marked_stages(m);
  if (marked == stage_count) {
    follow_marks(out);
    return out;
  }
  arena *scratch = arena_new(store);
  choose_cuts(scratch, out, stage_count);
  report_cuts(scratch, out, marked, stage_count);
  arena_free(scratch);
  return out;
}
