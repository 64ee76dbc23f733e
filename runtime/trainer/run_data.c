/* A run's data: its sources, where it goes on after a checkpoint, and where it ends. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "grammar/read.h"
#include "runtime/data/token_file.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/tensors/weight_files.h"
#include "runtime/trainer/run.h"

static feed_sources open_sources(arena *a, const run_setup *setup) {
  const ps_run_options *o = &setup->options;
  feed_sources sources = {.random = o->random_data, .seed = setup->seed};
  if (o->tokens) sources.tokens = token_file_open(a, o->tokens, o->token_type);
  if (o->data) sources.data = weight_files_open(a, o->data);
  if (o->data_count) sources.data = memory_tensors_open(a, "the data", o->data_tensors, o->data_count);
  return sources;
}

/* A checkpoint that counts only rows has their length in its program. */
static void find_saved_length(arena *a, const checkpoint *from, resumed_data *resumed) {
  const char *path = path_join(a, from->folder, PROGRAM_NAME);
  if (!from->position_count || from->positions[0].source || access(path, R_OK) != 0) return;
  arena *scratch = arena_new(a);
  const module *m = read_program(scratch, source_read(scratch, path));
  for (const value *v = m->values; v < m->values + m->value_count; v++) {
    if (strcmp(v->name, "tokens") != 0 || !v->type->rank) continue;
    resumed->tokens_per_row = type_extent(v->type, 1, v->type->rank);
    resumed->sequence_length = v->type->dims[v->type->rank - 1];
  }
  arena_free(scratch);
}

static void find_positions(arena *a, run_setup *setup, feed *feeds) {
  const ps_run_options *o = &setup->options;
  const checkpoint *from = setup->resumes ? setup->stored : NULL;
  int count = setup->position_count = setup->catalog->inputs.count;
  resumed_data resumed = {.choice = o->data_position};
  if (from && setup->last_step < setup->first_step) {
    setup->positions = from->positions;
    setup->position_count = from->position_count;
    return;
  }
  if (from) {
    resumed = (resumed_data){.checkpoint = from->folder,
                             .positions = from->positions,
                             .position_count = from->position_count,
                             .micro_batches = from->step * setup->micro_batches,
                             .choice = o->data_position};
    if (o->tokens) find_saved_length(a, from, &resumed);
    resume_feeds(a, feeds, count, &resumed);
  }
  if (o->checkpoint) setup->positions = starting_positions(a, feeds, count, from ? &resumed : NULL);
}

static const stored_tensor **find_rates(arena *a, const run_setup *setup, const tensor_set *data) {
  const held_tensors *parameters = &setup->catalog->parameters;
  const stored_tensor **rates = arena_alloc(a, (size_t)parameters->count, sizeof *rates);
  for (int i = 0; data && i < data->count; i++) {
    const stored_tensor *t = &data->items[i];
    if (!is_learning_rate(t->name) || held_tensor_named(&setup->catalog->inputs, t->name)) continue;
    int index = name_map_get(&parameters->by_name, t->name);
    const type *wanted = index < 0 ? NULL : &parameters->items[index].whole;
    if (!wanted || type_count(wanted) != 1 || !dtype_is_float(wanted->dtype)) {
      notify(a->context, PS_WARNING, (location){0}, "%s: ignoring %s, which the program does not have",
             data->name, t->name);
      continue;
    }
    if (t->encoding->kind != 'f' || (box_count(&t->whole) != 1 && box_count(&t->whole) < setup->last_step))
      fail(a->context, PS_ERROR_INPUT, "%s: %s is %s, but it needs a float for each step from 1 to %" PRId64,
           data->name, t->name, describe_stored(a, t), setup->last_step);
    rates[index] = t;
  }
  return rates;
}

void set_rates(const rank_run *run, int64_t step) {
  const held_tensors *parameters = &run->setup->catalog->parameters;
  for (int i = 0; i < parameters->count; i++) {
    const stored_tensor *t = run->setup->rates[i];
    if (!t || !run->buffers[i]) continue;
    double room;
    dtype element = parameters->items[i].whole.dtype;
    stored_read(run->arena->context, t, box_count(&t->whole) == 1 ? 0 : step - 1, 1, element, &room);
    run->device->table->copy_in(run->device, run->buffers[i], &room, (size_t)dtype_size(element));
  }
}

static void plan_pass(arena *a, run_setup *setup, feed *feeds) {
  const ps_run_options *o = &setup->options;
  setup->pass = plan_single_pass(a, feeds, setup->catalog->inputs.count, setup->terms > 0);
  if (setup->pass)
    setup->last_step = (pass_batches(setup->pass) + setup->micro_batches - 1) / setup->micro_batches;
  else if (o->evaluate)
    fail(a->context, PS_ERROR_USAGE,
         "--evaluate goes through the data once; give --data FILE or --tokens FILE");
}

feed_sources open_data(arena *a, run_setup *setup) {
  feed_sources sources = open_sources(a, setup);
  sources.random |= setup->last_step < setup->first_step; /* a run of no steps needs no data */
  feed *feeds = feeds_open(a, setup->plan, setup->whole, &setup->catalog->inputs, &sources);
  setup->feeds = feeds;
  if (setup->passes_once) plan_pass(a, setup, feeds);
  find_positions(a, setup, feeds);
  setup->rates = find_rates(a, setup, sources.data);
  return sources;
}

void read_input(const rank_run *run, int input, int64_t step, int64_t micro_batch, void *host) {
  const run_setup *setup = run->setup;
  int64_t batch = (step - setup->first_step) * setup->micro_batches + micro_batch;
  const feed *f = &setup->feeds[input];
  int64_t size = f->rows * f->row_size;
  if (setup->pass)
    pass_read(run->arena->context, setup->pass, setup->feeds, input, batch, host);
  else
    feed_read(run->arena->context, f, (uint64_t)batch * (uint64_t)size, size, host);
}
