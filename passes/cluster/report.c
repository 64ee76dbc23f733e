#include "passes/cluster/report.h"

#include <math.h>

static const struct {
  const char *key, *words;
} time_names[TIME_USE_COUNT] = {
    [TIME_COMPUTE] = {"compute", "kernels"},
    [TIME_RECOMPUTE] = {"recompute", "recomputation"},
    [TIME_COLLECTIVES] = {"collectives", "collectives in the layers"},
    [TIME_IDLE] = {"idle", "idle pipeline"},
    [TIME_REPLICAS] = {"replicas", "gradient and weight traffic"},
    [TIME_OPTIMIZER] = {"optimizer", "optimizer"},
};
static const char *const memory_names[MEMORY_USE_COUNT] = {"weights", "gradients", "optimizer", "activations",
                                                           "reserve"};

static double mfu_of(const workload *w, const forecast *f) {
  return model_flops(w) / (1e6 * w->hardware->peak_tflops * w->gpus * f->step);
}

static const char *describe_time(arena *a, double microseconds) {
  if (microseconds < 1e5) return arena_format(a, "%.*f ms", microseconds < 1e4 ? 2 : 1, microseconds / 1e3);
  return arena_format(a, "%.*f s", microseconds < 1e7 ? 3 : 2, microseconds / 1e6);
}

static const char *describe_size(arena *a, double bytes) {
  return describe_bytes(a, (int64_t)fmin(bytes, 0x1p62));
}

/* What it spends most on, beyond what the first spends. */
static const char *why_it_loses(arena *a, const workload *w, const ranking *r, const forecast *f) {
  const forecast *first = r->items;
  if (!f->fits)
    return arena_format(a, "%s too much on rank %d", describe_size(a, f->peak - hardware_memory(w->hardware)),
                        f->fullest_rank);
  if (f == first) return "";
  if (f->step < first->step * 1.0005) return "as fast";
  int worst = 0;
  for (int use = 1; use < TIME_USE_COUNT; use++)
    if (f->times[use] - first->times[use] > f->times[worst] - first->times[worst]) worst = use;
  return arena_format(a, "%s +%s", time_names[worst].words,
                      describe_time(a, f->times[worst] - first->times[worst]));
}

static const char *flags_of(arena *a, const workload *w, const forecast *f) {
  writer flags = {.arena = a};
  w->trainer->write_flags(&flags, w, &f->layout, f->layers);
  return writer_text(&flags);
}

static void write_row(arena *a, writer *out, const workload *w, const ranking *r, const forecast *f) {
  const cluster_layout *l = &f->layout;
  const char *why = why_it_loses(a, w, r, f);
  write_format(out, "%3d %3d %5d %3d %4d %6d  %-11s %-9s %-3s %4d %10s %5.1f%% %10s%s%s\n", l->pp, l->tp,
               l->dp, l->ep, l->micro_batch_size, l->chunks, schedule_of(l)->name,
               key_value(a, l, KEY_RECOMPUTE), l->sequence_parallel ? "yes" : "no", l->zero,
               describe_time(a, f->step), 100 * mfu_of(w, f), describe_size(a, f->peak), *why ? "  " : "",
               why);
}

static void write_details(arena *a, writer *out, const workload *w, const forecast *f) {
  write_format(out, "\nThe first has %d micro-batch%s and %s attention, and %s %.0f tokens a second.",
               micro_batches_of(w, &f->layout), micro_batches_of(w, &f->layout) == 1 ? "" : "es",
               key_value(a, &f->layout, KEY_ATTENTION), f->fits ? "trains" : "would train",
               1e6 * w->sequence * w->global_batch / f->step);
  write_text(out, "\n  time:  ");
  for (int use = 0, listed = 0; use < TIME_USE_COUNT; use++)
    if (f->times[use] >= 5e-4 * f->step)
      write_format(out, "%s %s %.1f%%", listed++ ? "," : "", time_names[use].words,
                   100 * f->times[use] / f->step);
  write_text(out, "\n  memory:");
  for (int use = 0; use < MEMORY_USE_COUNT; use++)
    write_format(out, "%s %s %s", use ? "," : "", memory_names[use], describe_size(a, f->memory[use]));
  write_format(out, ", on rank %d\n  layers:", f->fullest_rank);
  for (int s = 0; f->layers && s < stage_count_of(&f->layout); s++) write_format(out, " %d", f->layers[s]);
  write_text(out, f->layers ? "\n" : " some are cut inside, which gains over 1%\n");
}

void write_ranking_table(arena *a, writer *out, const workload *w, const ranking *r) {
  double parameters = (double)model_parameters(w->config);
  write_format(out, "%s, %.3g%s parameters, on %d x %s (%s each); %d sequences of %d a step; %d layout%s\n\n",
               w->config->type_name,
               parameters / (parameters < 1e9    ? 1e6
                             : parameters < 1e12 ? 1e9
                                                 : 1e12),
               parameters < 1e9    ? "M"
               : parameters < 1e12 ? "B"
                                   : "T",
               w->gpus, w->hardware->name, describe_size(a, hardware_memory(w->hardware)), w->global_batch,
               w->sequence, r->considered, r->considered == 1 ? "" : "s");
  write_text(out,
             " pp  tp    dp  ep rows chunks  schedule    recompute sp  zero       step    MFU     memory"
             "  why it loses\n");
  for (int i = 0; i < r->count; i++) write_row(a, out, w, r, &r->items[i]);
  write_details(a, out, w, r->items);
  if (r->fitting) write_format(out, "\nFor %s:\n%s\n", w->trainer->name, flags_of(a, w, r->items));
}

static void write_layout(arena *a, writer *out, const workload *w, const ranking *r, const forecast *f) {
  write_text(out, " {");
  write_layout_keys(a, out, &f->layout);
  write_format(out, ",\n  \"step_seconds\": %.9g, \"mfu\": %.6g, \"peak_bytes\": %.0f, \"fits\": %s,\n",
               f->step / 1e6, mfu_of(w, f), f->peak, f->fits ? "true" : "false");
  for (int use = 0; use < MEMORY_USE_COUNT; use++)
    write_format(out, "%s\"%s\": %.0f", use ? ", " : "  \"memory\": {", memory_names[use], f->memory[use]);
  for (int use = 0; use < TIME_USE_COUNT; use++)
    write_format(out, "%s\"%s\": %.9g", use ? ", " : "},\n  \"seconds\": {", time_names[use].key,
                 f->times[use] / 1e6);
  write_format(out, "},\n  \"micro_batches\": %d, \"layers\": ", micro_batches_of(w, &f->layout));
  for (int s = 0; f->layers && s < stage_count_of(&f->layout); s++)
    write_format(out, "%s%d", s ? ", " : "[", f->layers[s]);
  write_text(out, f->layers ? "], \"why\": " : "null, \"why\": ");
  write_json_string(out, why_it_loses(a, w, r, f));
  write_text(out, ",\n  \"flags\": ");
  write_json_string(out, flags_of(a, w, f));
  write_text(out, "}");
}

void write_ranking_json(arena *a, writer *out, const workload *w, const ranking *r) {
  write_format(out, "{\"format\": \"pipesplit-layouts\", \"version\": 1, \"for\": \"%s\", \"hardware\": ",
               w->trainer->name);
  write_json_string(out, w->hardware->name);
  write_format(out, ", \"memory_bytes\": %.0f, \"considered\": %d, \"layouts\": [\n",
               hardware_memory(w->hardware), r->considered);
  for (int i = 0; i < r->count; i++) {
    write_layout(a, out, w, r, &r->items[i]);
    write_text(out, i + 1 < r->count ? ",\n" : "]}\n");
  }
}
