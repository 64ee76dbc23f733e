#include <math.h>
#include <strings.h>

#include "passes/cluster/own_plans.h"
#include "passes/cluster/report.h"
#include "pipesplit/cluster.h"

enum { USUAL_TOP = 8, MOST_TOP = 1000, MOST_SEQUENCE = 1 << 24, MOST_BATCH = 1 << 24, MOST_LAYERS = 1024 };

struct ps_layouts {
  arena *arena;
  workload workload;
  ranking ranking;
  const char *first_layers;
};

static const trainer *find_trainer(ps_context *context, const char *name) {
  static const trainer *const trainers[] = {&trainer_pipesplit, &trainer_megatron, &trainer_torchtitan};
  for (size_t i = 0; i < sizeof trainers / sizeof *trainers; i++)
    if (!name || strcasecmp(trainers[i]->name, name) == 0) return trainers[i];
  fail(context, PS_ERROR_USAGE, "--for is pipesplit, megatron or torchtitan, not '%.100s'", name);
}

static int count_of(ps_context *context, const char *what, int64_t given, int64_t fallback, int most) {
  int64_t count = given ? given : fallback;
  if (count < 1 || count > most)
    fail(context, PS_ERROR_USAGE, "%s is %lld, but must be from 1 to %d", what, (long long)count, most);
  return (int)count;
}

static workload read_workload(arena *a, const char *path, const ps_cluster_options *options) {
  ps_context *context = a->context;
  workload w = {.trainer = find_trainer(context, options->trainer)};
  w.fixed = read_fixed_keys(a, options->fix);
  w.hardware = hardware_find(a, options->hardware, options->network);
  w.hardware_given = arena_format(a, "%s", options->hardware);
  w.network_given = options->network;
  w.config = model_config_read(a, arena_format(a, "%s", path));
  w.folder = model_folder(a, path);
  count_of(context, "for plan, the config's number of layers", w.config->layers, 0, MOST_LAYERS);
  w.gpus = count_of(context, "the number of GPUs", options->gpus, 1, MAX_PROCESSES);
  w.sequence = count_of(context, "the sequence", options->sequence, w.config->positions, MOST_SEQUENCE);
  w.global_batch = count_of(context, "the global batch", options->global_batch, 0, MOST_BATCH);
  return w;
}

ps_status ps_layouts_search(ps_context *context, const char *config, const ps_cluster_options *given,
                            ps_layouts **layouts) {
  trap t;
  *layouts = NULL;
  if (TRAP(context, &t)) {
    ps_cluster_options options;
    read_options(context, &options, sizeof options, given);
    arena *a = arena_new(&t.scratch);
    ps_layouts *found = arena_alloc(a, 1, sizeof *found);
    *found = (ps_layouts){.arena = a, .workload = read_workload(a, config, &options)};
    ranking ranked =
        rank_layouts(a, &found->workload, count_of(context, "top", options.top, USUAL_TOP, MOST_TOP));
    found->ranking = ranked;
    found->first_layers = spell_layers(a, &ranked.items->layout, ranked.items->layers);
    arena_detach(a);
    *layouts = found;
  }
  return trap_close(&t);
}

static void require_fit(arena *a, const ps_layouts *layouts) {
  const ranking *r = &layouts->ranking;
  if (r->fitting) return;
  double least = 0x1p62;
  for (int i = 0; i < r->count; i++) least = fmin(least, r->items[i].peak);
  fail(a->context, PS_ERROR_INPUT,
       "no layout fits in %s a GPU; the least found is %s. Try more GPUs, a shorter sequence, or fewer keys "
       "in "
       "--fix",
       describe_bytes(a, (int64_t)hardware_memory(layouts->workload.hardware)),
       describe_bytes(a, (int64_t)least));
}

ps_status ps_layouts_require_fit(const ps_layouts *layouts) {
  trap t;
  if (TRAP(layouts->arena->context, &t)) require_fit(&t.scratch, layouts);
  return trap_close(&t);
}

static ps_status write_report(const ps_layouts *layouts, const ps_output *output,
                              void (*write)(arena *, writer *, const workload *, const ranking *)) {
  trap t;
  if (TRAP(layouts->arena->context, &t)) {
    writer *out = writer_open(&t.scratch, output);
    write(&t.scratch, out, &layouts->workload, &layouts->ranking);
    writer_close(out);
  }
  return trap_close(&t);
}

ps_status ps_layouts_write_table(const ps_layouts *layouts, const ps_output *output) {
  return write_report(layouts, output, write_ranking_table);
}

ps_status ps_layouts_write_json(const ps_layouts *layouts, const ps_output *output) {
  return write_report(layouts, output, write_ranking_json);
}

static ps_plan *compile_first(arena *a, const ps_layouts *layouts) {
  require_fit(a, layouts);
  forecast first = layouts->ranking.items[0];
  ps_plan *plan = compile_forecast(a, &layouts->workload, &first);
  take_peak_from_plan(&layouts->workload, plan, &first);
  if (first.fits)
    plan->layout.memory_limit =
        (int64_t)(hardware_memory(layouts->workload.hardware) - first.memory[MEMORY_RESERVE]);
  else
    notify(a->context, PS_WARNING, (location){0},
           "this layout fits %s, but pipesplit's own runtime would need %s; plan --for pipesplit to run it "
           "there",
           layouts->workload.trainer->name, describe_bytes(a, (int64_t)first.peak));
  return plan;
}

ps_status ps_layouts_compile(const ps_layouts *layouts, ps_plan **plan) {
  trap t;
  *plan = NULL;
  if (TRAP(layouts->arena->context, &t)) {
    *plan = compile_first(&t.scratch, layouts);
    arena_detach((*plan)->arena);
  }
  return trap_close(&t);
}

void ps_layouts_first(const ps_layouts *layouts, ps_layout *layout) {
  ps_layout first = own_layout(&layouts->workload, &layouts->ranking.items->layout);
  first.layers = layouts->first_layers;
  first.size = layout->size < sizeof first ? layout->size : sizeof first;
  memcpy(layout, &first, first.size);
}

void ps_layouts_destroy(ps_layouts *layouts) {
  if (layouts) arena_free(layouts->arena);
}

ps_status ps_hardware_write(ps_context *context, const char *which, const ps_output *output) {
  trap t;
  if (TRAP(context, &t)) {
    const hardware *h = hardware_find(&t.scratch, which, 0);
    writer *out = writer_open(&t.scratch, output);
    write_hardware(out, h);
    writer_close(out);
  }
  return trap_close(&t);
}
