/* One rank's run, from loading to the last file. */
#include <stdlib.h>

#include "passes/autodiff/loss_terms.h"
#include "runtime/system/host_resources.h"
#include "runtime/system/run_cores.h"
#include "runtime/trainer/run.h"
#include "runtime/transport/waiting.h"

void run_obey(const rank_run *run, bool go_on) {
  if (!go_on) fail(run->arena->context, PS_ERROR_RUN, "the run was stopped by its caller");
}

static int64_t first_micro_batch(const rank_run *run) {
  return (int64_t)run->view.replica * run->setup->plan->layout.micro_batches;
}

static void fill_input(void *user, int index, int64_t step, int micro_batch, void *host) {
  rank_run *run = user;
  const rank_tensor *t = &interpreter_inputs(run->interpreter).items[index];
  if (run->inputs[index] < 0)
    fill_share(run, loss_term_named(t->name, SHARE_PREFIX), step, t->type->dtype, host);
  else
    read_input(run, run->inputs[index], step, first_micro_batch(run) + micro_batch, host);
}

static void find_buffers(void **buffers, const held_tensors *listed, rank_tensors mine) {
  for (int i = 0; i < mine.count; i++) {
    int index = name_map_get(&listed->by_name, mine.items[i].name);
    if (index >= 0) buffers[index] = mine.items[i].buffer;
  }
}

static void find_tensors(rank_run *run) {
  const catalog *c = run->setup->catalog;
  rank_tensors inputs = interpreter_inputs(run->interpreter);
  run->inputs = arena_ints(run->arena, (size_t)inputs.count, 0);
  for (int i = 0; i < inputs.count; i++)
    run->inputs[i] = name_map_get(&c->inputs.by_name, inputs.items[i].name);
  run->buffers =
      arena_alloc(run->arena, (size_t)c->parameters.count + (size_t)c->states.count, sizeof *run->buffers);
  find_buffers(run->buffers, &c->parameters, interpreter_parameters(run->interpreter));
  find_buffers(run->buffers + c->parameters.count, &c->states, interpreter_states(run->interpreter));
}

static int compare_sizes(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* Which ranks share this host is not known, only how many. So it takes the smallest. */
static int64_t least_bytes_on_host(const rank_run *run) {
  const ps_plan *plan = run->setup->plan;
  int64_t *peaks = arena_alloc(run->arena, (size_t)plan->rank_count, sizeof *peaks), bytes = 0;
  for (int i = 0; i < plan->rank_count; i++) peaks[i] = plan->ranks[i].peak_bytes;
  qsort(peaks, (size_t)plan->rank_count, sizeof *peaks, compare_sizes);
  int copies = run->self->size / plan->rank_count;
  for (int i = 0; i < run->self->local_size && i < run->self->size; i++)
    if (__builtin_add_overflow(bytes, peaks[i / copies], &bytes)) return INT64_MAX;
  return bytes;
}

static void check_memory(const rank_run *run) {
  int64_t on_host = least_bytes_on_host(run), own = run->view.position->peak_bytes;
  require_host_memory(run->arena, run->self->shares_process ? on_host : own, on_host > own ? on_host : own);
}

static void open_device(rank_run *run, int threads) {
  const run_setup *setup = run->setup;
  const launched_rank *self = run->self;
  run->device = setup->device->open(run->arena, self->device_ordinal, threads);
  launch_warn_unless_same(self, "device kind", run->device->kind);
  run->link = host_link_open(self, run->device);
}

static void load_plan(rank_run *run, const rank_run *owner) {
  const run_setup *setup = run->setup;
  interpreter_options options = {
      .plan = setup->plan,
      .rank = run->view.position,
      .device = run->device,
      .group = run->self->world,
      .seed = setup->seed,
      .first_micro_batch = first_micro_batch(run),
      .hooks = {fill_input, run->outputs || setup->is_shared ? keep_output : NULL,
                run->trace ? keep_job_times : NULL, run},
      .lender = owner ? owner->interpreter : NULL,
      .lent = setup->lent,
  };
  run->interpreter = interpreter_load(run->arena, &options);
  find_tensors(run);
  if (setup->counting) open_counter(run);
}

static void load_tensors(rank_run *run) {
  const run_setup *setup = run->setup;
  const ps_run_options *o = &setup->options;
  if (setup->stored)
    restore_tensors(run);
  else if (!setup->lent.count)
    load_weights(run);
  if (setup->stored || setup->weights) require_constants(run);
  if (o->checkpoint || o->save || o->on_parameter || setup->is_shared) survey_starting_tensors(run);
}

static void count_work(const run_setup *setup, ps_run_start *start) {
  const catalog *c = setup->catalog;
  for (int i = 0; i < c->parameters.count; i++)
    start->parameters += type_count(&c->parameters.items[i].whole);
  const held_tensor *tokens = held_tensor_named(&c->inputs, "tokens");
  if (tokens) start->tokens = type_count(&tokens->whole) * setup->micro_batches;
  const held_tensor *first = NULL;
  for (const held_tensor *t = c->inputs.items; t != c->inputs.items + c->inputs.count; t++)
    if (!first || t->op->origin < first->op->origin) first = t;
  start->samples = (first && first->whole.rank ? first->whole.dims[0] : 1) * setup->micro_batches;
}

/* It also holds every rank back until all have loaded, so that the first step's time is its own. */
static void announce(rank_run *run, int threads) {
  const run_setup *setup = run->setup;
  int64_t most[] = {run->view.position->peak_bytes, run->device->workspace_bytes};
  link_maximum(&run->link, most, 2, "the ranks' memory");
  if (run->view.rank || !setup->options.on_start) return;
  ps_run_start start = {.ranks = run->self->size,
                        .device_kind = run->device->kind,
                        .threads = threads,
                        .peak_bytes = most[0],
                        .workspace_bytes = most[1],
                        .first_step = setup->first_step,
                        .last_step = setup->last_step};
  count_work(setup, &start);
  run_obey(run, setup->options.on_start(setup->options.user, &start));
}

static void take_step(rank_run *run, int64_t step) {
  const ps_run_options *o = &run->setup->options;
  double start = monotonic_seconds();
  set_rates(run, step);
  step_result result = interpreter_step(run->interpreter, step);
  if (run->outputs) deliver_outputs(run, step);
  if (run->tallies) result = (step_result){true, evaluated_loss(run)};
  ps_run_step done = {step, result.has_loss, result.loss, monotonic_seconds() - start};
  run->latest = done;
  if (run->trace) deliver_trace(run, step);
  if (run->view.rank || !o->on_step) return;
  group_at(run->self->world, "reporting the end", step, -1, -1);
  run_obey(run, o->on_step(o->user, &done));
}

/* False where the run was asked to stop early. */
static bool take_steps(rank_run *run) {
  const run_setup *setup = run->setup;
  for (int64_t step = setup->first_step; step <= setup->last_step; step++) {
    take_step(run, step);
    if (run->checkpoints && checkpoint_after_step(run, step)) return false;
  }
  /* In a forward-only plan rank 0 is done first, and a later rank may yet fail. */
  group_at(run->self->world, "finishing", 0, -1, -1);
  group_barrier(run->self->world);
  if (run->checkpoints) save_checkpoint(run, setup->last_step);
  return true;
}

void open_results(rank_run *run) {
  const run_setup *setup = run->setup;
  const ps_run_options *o = &setup->options;
  if (o->save && run->view.rank == 0) prepare_save(run);
  if (o->output || o->on_output || o->evaluate) open_outputs(run);
  if (o->evaluate && setup->terms && run->view.rank == 0)
    run->tallies = arena_alloc(run->arena, 2 * (size_t)setup->terms, sizeof *run->tallies);
  if (o->trace) open_trace(run);
}

void open_rank(rank_run *run, const launched_rank *self, arena *a, const run_setup *setup,
               const rank_run *owner) {
  const ps_run_options *o = &setup->options;
  *run = (rank_run){.setup = setup, .self = self, .arena = a, .view = rank_view_of(setup->plan, self->rank)};
  int threads = o->threads ? o->threads : share_of_cores(self->local_size);
  if (!setup->device->streams && !owner) check_memory(run);
  open_results(run);
  open_device(run, threads);
  if (o->checkpoint) open_checkpoints(run);
  load_plan(run, owner);
  if (!owner) load_tensors(run);
  announce(run, threads);
}

void run_to_the_end(rank_run *run) {
  const ps_run_options *o = &run->setup->options;
  if (run->trace) start_trace(run);
  bool finished = take_steps(run);
  if (finished && (o->save || o->on_parameter)) save_parameters(run);
  if (finished && run->outputs) close_outputs(run);
  if (run->trace) close_trace(run);
}
