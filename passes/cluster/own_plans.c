#include "passes/cluster/own_plans.h"

#include <math.h>

#include "grammar/models/model_program.h"
#include "ir/base/file.h"
#include "passes/driver/compile.h"
#include "passes/planner/layers.h"

ps_layout own_layout(const workload *w, const cluster_layout *l) {
  return (ps_layout){.size = sizeof(ps_layout),
                     .pp = l->pp,
                     .micro_batches = micro_batches_of(w, l),
                     .chunks = l->chunks,
                     .schedule = schedule_of(l)->name,
                     .dp = l->dp,
                     .tp = l->tp,
                     .ep = w->config->experts ? l->ep : 0,
                     .shard_optimizer = l->zero,
                     .recompute = l->recompute == RECOMPUTE_FULL,
                     .selective_recompute = l->recompute == RECOMPUTE_SELECTIVE,
                     .sequence_parallel = l->sequence_parallel,
                     .micro_batch_size = l->micro_batch_size,
                     .sequence = w->sequence,
                     .precision = "bf16",
                     .hardware = w->hardware_given,
                     .network = w->network_given};
}

const char *spell_layers(arena *a, const cluster_layout *l, const int *layers) {
  if (!layers || stage_count_of(l) == 1) return NULL;
  writer text = {.arena = a};
  for (int s = 0; s < stage_count_of(l); s++) write_format(&text, "%s%d", s ? "," : "", layers[s]);
  return writer_text(&text);
}

ps_plan *compile_forecast(arena *parent, const workload *w, const forecast *f) {
  for (layout_key key = 0; key < KEY_COUNT; key++) {
    const char *why = trainer_pipesplit.objection(w, &f->layout, key);
    if (why)
      fail(parent->context, PS_ERROR_USAGE, "this layout for %s has no plan, since %s", w->trainer->name,
           why);
  }
  arena *store = arena_new(parent);
  ps_layout layout = own_layout(w, &f->layout);
  const source *text = w->config->document->source;
  model_files *files = arena_alloc(store, 1, sizeof *files);
  files->config = source_from_bytes(store, arena_format(store, "%s", text->name), text->text, text->length);
  if (w->folder) files->folder = arena_format(store, "%s", w->folder);
  module *m = model_program(store, files, &layout);
  const char *layers = spell_layers(store, &f->layout, f->layers);
  if (layers) mark_layers(store, m, layers, stage_count_of(&f->layout));
  ps_plan *plan = compile_checked(parent, m, &layout);
  arena_adopt(plan->arena, store);
  return plan;
}

void take_peak_from_plan(const workload *w, const ps_plan *plan, forecast *f) {
  int fullest = plan_fullest_rank(plan);
  const state_bytes *state = &f->states[fullest];
  double arena_bytes = (double)plan->ranks[fullest].peak_bytes;
  f->fullest_rank = fullest;
  f->memory[MEMORY_WEIGHTS] = round(state->weights);
  f->memory[MEMORY_GRADIENTS] = round(state->gradients);
  f->memory[MEMORY_OPTIMIZER] = round(state->optimizer);
  f->memory[MEMORY_ACTIVATIONS] =
      arena_bytes - f->memory[MEMORY_WEIGHTS] - f->memory[MEMORY_GRADIENTS] - f->memory[MEMORY_OPTIMIZER];
  f->memory[MEMORY_RESERVE] = round(w->hardware->reserve_gib * 0x1p30);
  f->peak = arena_bytes + f->memory[MEMORY_RESERVE];
  f->fits = f->peak <= hardware_memory(w->hardware);
}
