#include "passes/planner/partition.h"

int count_marked_stages(const module *m) {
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

int *marked_cuts(arena *a, const module *m) {
  int *cuts = arena_ints(a, (size_t)count_marked_stages(m) + 1, m->op_count), stage = 0;
  cuts[0] = 0;
  for (int i = 0; i < m->op_count; i++)
    while (stage < m->ops[i].stage) cuts[++stage] = i;
  return cuts;
}

module *apply_cuts(arena *store, const module *m, const int *cuts, int stage_count) {
  module *out = copy_module(store, m);
  for (int s = 0; s < stage_count; s++)
    for (int i = cuts[s]; i < cuts[s + 1]; i++) out->ops[i].stage = s;
  return out;
}

void note_chosen_cuts(arena *scratch, const module *m, const int *cuts, int stage_count) {
  enum { MOST_LISTED = 16 };
  int marked = count_marked_stages(m), empty = 0;
  if (marked == stage_count) return;
  writer note = {.arena = scratch};
  if (marked > 1)
    write_format(&note, "the stage marks give %d stages, but the layout has %d; ", marked, stage_count);
  write_text(&note, stage_count == 1 ? "chose no cuts" : "chose the cuts by cost");
  for (int s = 1; s < stage_count; s++) {
    if (cuts[s] == m->op_count)
      empty++;
    else if (stage_count <= MOST_LISTED)
      write_format(&note, "%s%d", s == 1 ? ": before line " : ", ", m->ops[cuts[s]].line);
  }
  if (empty) write_format(&note, "; there are too few ops, so %d stages are empty", empty);
  notify(scratch->context, PS_NOTE, (location){.source = m->source}, "%s", writer_text(&note));
}

module *partition(arena *store, const module *m, const ps_layout *layout, int stage_count) {
  arena *scratch = arena_new(store);
  const int *cuts = marked_cuts(scratch, m);
  if (count_marked_stages(m) != stage_count) {
    op_loads loads = find_loads(scratch, m, NULL, layout);
    const stage_terms *unlimited = arena_alloc(scratch, (size_t)stage_count, sizeof *unlimited);
    cuts = choose_cuts(scratch, &loads, unlimited, stage_count, layout->micro_batches);
  }
  note_chosen_cuts(scratch, m, cuts, stage_count);
  module *out = apply_cuts(store, m, cuts, stage_count);
  arena_free(scratch);
  return out;
}
