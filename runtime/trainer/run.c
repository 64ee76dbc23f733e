/* ps_run: everything that can be refused is checked here, before any rank starts. */
#include "runtime/trainer/run.h"

#include <inttypes.h>

#include "passes/driver/join_ranks.h"
#include "runtime/checkpoint/shelf.h"
#include "runtime/data/token_file.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/tensors/weight_files.h"

enum { MAX_THREADS = 1024, MAX_RESHARD_BATCH = 1024 };
#define MAX_STEPS INT64_C(1000000000000)

static void check_options(ps_context *context, const ps_run_options *o) {
  if (o->steps < PS_NO_STEPS || o->steps > MAX_STEPS)
    fail(context, PS_ERROR_USAGE, "a run takes from 0 to %" PRId64 " steps, not %" PRId64, MAX_STEPS,
         o->steps);
  if (o->threads < 0 || o->threads > MAX_THREADS)
    fail(context, PS_ERROR_USAGE, "a rank takes from 1 to %d threads, not %d", MAX_THREADS, o->threads);
  if (o->every < 0 || o->keep < 0 || (!o->checkpoint && (o->every || o->keep)))
    fail(context, PS_ERROR_USAGE, "--every and --keep take a count, and need --checkpoint DIR");
  if (o->reshard_batch < 0 || o->reshard_batch > MAX_RESHARD_BATCH)
    fail(context, PS_ERROR_USAGE, "a reshard batch is from 1 to %d chunks, not %d", MAX_RESHARD_BATCH,
         o->reshard_batch);
  if (o->weights && o->weight_count)
    fail(context, PS_ERROR_USAGE, "give the weights as a file or as tensors, not both");
  if (o->data && o->data_count)
    fail(context, PS_ERROR_USAGE, "give the data as a file or as tensors, not both");
}

static void open_checkpoint(arena *a, run_setup *setup) {
  const ps_run_options *o = &setup->options;
  setup->reshard_method = reshard_method_named(a, o->reshard_method);
  setup->reshard_groups = reshard_groups(a, setup->plan, o->reshard_groups, o->reshard_group_count);
  const char *folder = o->resume    ? need_checkpoint(a, o->resume)
                       : o->weights ? find_checkpoint(a, o->weights)
                                    : NULL;
  if (!folder) return;
  setup->stored = checkpoint_read(a, folder);
  checkpoint_check_fits(a, setup->stored, setup->catalog, o->resume != NULL);
}

static void resume(arena *a, run_setup *setup) {
  const checkpoint *from = setup->stored;
  const ps_run_options *o = &setup->options;
  if (o->seed && o->seed != from->seed)
    fail(a->context, PS_ERROR_INPUT,
         "%s was trained with the seed %" PRIu64 ", not %" PRIu64 "; leave out --seed", from->folder,
         from->seed, o->seed);
  if (o->steps > 0 && o->steps < from->step)
    fail(a->context, PS_ERROR_INPUT,
         "%s is from step %" PRId64 ", which is past --steps %" PRId64
         "; steps count from the start of training",
         from->folder, from->step, o->steps);
  setup->seed = from->seed;
  setup->first_step = from->step + 1;
  if (setup->last_step < from->step) setup->last_step = from->step;
}

/* An input that is new since the checkpoint starts where it would be had it always been there. */
static const uint64_t *find_first_rows(arena *a, const run_setup *setup) {
  const held_tensors *inputs = &setup->catalog->inputs;
  uint64_t *rows = arena_alloc(a, (size_t)inputs->count, sizeof *rows);
  if (!setup->options.resume) return rows;
  const checkpoint *from = setup->stored;
  for (int i = 0; i < inputs->count; i++)
    rows[i] = (uint64_t)from->step * (uint64_t)setup->micro_batches * (uint64_t)setup->feeds[i].rows;
  for (int i = 0; i < from->position_count; i++) {
    int input = name_map_get(&inputs->by_name, from->positions[i].input);
    if (input >= 0) rows[input] = (uint64_t)from->positions[i].rows;
  }
  return rows;
}

static void open_weights(arena *a, run_setup *setup) {
  const ps_run_options *o = &setup->options;
  const held_tensors *parameters = &setup->catalog->parameters;
  if (o->weights) setup->weights = weight_files_open(a, o->weights);
  if (o->weight_count)
    setup->weights = memory_tensors_open(a, "the weights", o->weight_tensors, o->weight_count);
  if (setup->weights) {
    check_weights(a, setup->weights, parameters);
    return;
  }
  fill_rule *inits = arena_alloc(a, (size_t)parameters->count, sizeof *inits);
  for (int i = 0; i < parameters->count; i++) {
    const held_tensor *t = &parameters->items[i];
    inits[i] = fill_rule_of_param(a->context, t->module, t->op, setup->seed, t->name);
  }
  setup->inits = inits;
}

static feed_sources open_data(arena *a, const run_setup *setup) {
  const ps_run_options *o = &setup->options;
  feed_sources sources = {.random = o->random_data, .seed = setup->seed};
  if (o->tokens) sources.tokens = token_file_open(a, o->tokens);
  if (o->data) sources.data = weight_files_open(a, o->data);
  if (o->data_count) sources.data = memory_tensors_open(a, "the data", o->data_tensors, o->data_count);
  return sources;
}

static feed_sources set_up(arena *a, run_setup *setup) {
  const ps_run_options *o = &setup->options;
  setup->catalog = catalog_of(a, setup->plan);
  if (o->output && !setup->catalog->outputs.count)
    fail(a->context, PS_ERROR_INPUT, "there is nothing to write to %s: add output(...) to the program",
         o->output);
  setup->seed = o->seed;
  setup->last_step = o->steps == PS_NO_STEPS ? 0 : o->steps ? o->steps : 1;
  setup->micro_batches =
      (int64_t)setup->plan->layout.micro_batches * rank_view_of(setup->plan, 0).replica_count;
  open_checkpoint(a, setup);
  if (o->resume) resume(a, setup);
  if (!setup->stored) open_weights(a, setup);
  if (o->checkpoint) setup->program = program_to_keep(a, setup->plan);
  feed_sources sources = open_data(a, setup);
  sources.random |= setup->last_step < setup->first_step; /* a run of no steps needs no data */
  setup->feeds = feeds_open(a, setup->plan, &setup->catalog->inputs, &sources);
  setup->first_rows = find_first_rows(a, setup);
  return sources;
}

static void prepare(arena *a, ps_plan *plan, run_setup *setup, launch_request *request) {
  const ps_run_options *o = &setup->options;
  request->device = setup->device = device_table_named(a, request->options.device);
  fail_unless_ok(a->context, ps_plan_verify(plan, NULL));
  if (plan->kind == PLAN_OF_RANKS) plan = join_ranks(a, plan, o->weights || o->weight_count || o->resume);
  request->plan = setup->plan = plan;
  request->options.ranks = rank_view_count(plan);
  interpreter_check(a, plan, setup->device);
  feed_sources sources = set_up(a, setup);
  list_run_settings(a, setup, &sources, request);
}

/* One host alone may lack a file. Wrong usage is the same everywhere. */
static void prepare_or_tell(arena *a, ps_plan *plan, run_setup *setup, launch_request *request) {
  trap t;
  if (TRAP(a->context, &t)) prepare(a, plan, setup, request);
  ps_status status = trap_close(&t);
  if (status != PS_OK && status != PS_ERROR_USAGE && setup->options.share_refusal)
    launch_tell_failure(a->context, &request->options, status);
  fail_unless_ok(a->context, status);
}

static void run(arena *a, ps_plan *plan, const ps_run_options *options) {
  run_setup setup = {.first_step = 1};
  const ps_run_options *o = &setup.options;
  read_options(a->context, &setup.options, sizeof setup.options, options);
  check_options(a->context, o);
  launch_request request = {.options = {.transport = o->transport,
                                        .device = o->device ? o->device : "cpu",
                                        .ranks = rank_view_count(plan),
                                        .timeout = o->timeout,
                                        .store = o->store,
                                        .interrupt = o->interrupt},
                            .asked_to_end = o->save_and_stop,
                            .body = run_rank,
                            .user = &setup};
  launch_check(a->context, &request.options);
  prepare_or_tell(a, plan, &setup, &request);
  launch(a, &request);
}

ps_status ps_run(ps_plan *plan, const ps_run_options *options) {
  trap t;
  if (TRAP(plan->arena->context, &t)) run(&t.scratch, plan, options);
  return trap_close(&t);
}
