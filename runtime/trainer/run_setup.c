/* Everything that can be refused is checked here, before any rank starts. */
#include "runtime/trainer/run.h"

#include <inttypes.h>
#include <string.h>

#include "grammar/read.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/autodiff/loss_terms.h"
#include "passes/driver/compile.h"
#include "passes/driver/join_ranks.h"
#include "runtime/checkpoint/shelf.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/tensors/weight_files.h"

static void check_options(ps_context *context, const ps_run_options *o) {
  if (o->steps < PS_NO_STEPS || o->steps > PS_MOST_STEPS)
    fail(context, PS_ERROR_USAGE, "a run takes from 0 to %" PRId64 " steps, not %" PRId64, PS_MOST_STEPS,
         o->steps);
  if (o->threads < 0 || o->threads > PS_MOST_THREADS)
    fail(context, PS_ERROR_USAGE, "a rank takes from 1 to %d threads, not %d", PS_MOST_THREADS, o->threads);
  if (o->every < 0 || o->keep < 0 || (!o->checkpoint && (o->every || o->keep)))
    fail(context, PS_ERROR_USAGE, "--every and --keep take a count, and need --checkpoint DIR");
  if (o->reshard_batch < 0 || o->reshard_batch > PS_MOST_RESHARD_BATCH)
    fail(context, PS_ERROR_USAGE, "a reshard batch is from 1 to %d chunks, not %d", PS_MOST_RESHARD_BATCH,
         o->reshard_batch);
  if (o->weights && o->weight_count)
    fail(context, PS_ERROR_USAGE, "give the weights as a file or as tensors, not both");
  if (o->data && o->data_count)
    fail(context, PS_ERROR_USAGE, "give the data as a file or as tensors, not both");
  if (o->token_type && !o->tokens) fail(context, PS_ERROR_USAGE, "--token-type needs --tokens FILE");
  if (o->data_position && strcmp(o->data_position, "keep") != 0 && strcmp(o->data_position, "restart") != 0)
    fail(context, PS_ERROR_USAGE, "--data-position is keep or restart, not '%.100s'", o->data_position);
  if (o->data_position && !o->resume) fail(context, PS_ERROR_USAGE, "--data-position needs --resume DIR");
  if (o->evaluate && (o->steps || o->checkpoint))
    fail(context, PS_ERROR_USAGE, "--evaluate goes through the data once and changes nothing; leave out %s",
         o->steps ? "--steps" : "--checkpoint");
}

/* So that one command both starts and resumes. */
static bool starts_afresh(arena *a, const ps_run_options *o) {
  return o->checkpoint && is_same_path(a, o->resume, o->checkpoint) && !find_checkpoint(a, o->resume);
}

static void open_checkpoint(arena *a, run_setup *setup) {
  const ps_run_options *o = &setup->options;
  setup->reshard_method = reshard_method_named(a, o->reshard_method);
  setup->reshard_groups = reshard_groups(a, setup->plan, o->reshard_groups, o->reshard_group_count);
  bool is_there = o->resume && !starts_afresh(a, o);
  setup->resumes = is_there && !setup->passes_once;
  const char *folder = is_there     ? need_checkpoint(a, o->resume)
                       : o->weights ? find_checkpoint(a, o->weights)
                                    : NULL;
  if (!folder) return;
  setup->stored = checkpoint_read(a, folder);
  checkpoint_check_fits(a, setup->stored, setup->catalog, setup->resumes);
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

static void open_weights(arena *a, run_setup *setup) {
  ps_run_options *o = &setup->options;
  const held_tensors *parameters = &setup->catalog->parameters;
  if (!o->weights && !o->weight_count) o->weights = weights_of_model(a, setup->model);
  if (o->weights) setup->weights = weight_files_open(a, o->weights);
  if (o->weight_count)
    setup->weights = memory_tensors_open(a, "the weights", o->weight_tensors, o->weight_count);
  if (setup->weights) {
    setup->weights = with_model_names(a, setup, setup->weights);
    check_weights(a, setup);
    return;
  }
  fill_rule *inits = arena_alloc(a, (size_t)parameters->count, sizeof *inits);
  for (int i = 0; i < parameters->count; i++) {
    const held_tensor *t = &parameters->items[i];
    inits[i] = fill_rule_of_param(a->context, t->module, t->op, setup->seed, t->name);
  }
  setup->inits = inits;
}

static bool plan_trains(const ps_plan *plan) {
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++)
    for (const sub_program *p = rank->programs; p < rank->programs + rank->program_count; p++)
      if (p->type > JOB_SEND_FORWARD && p->body->op_count) return true;
  return false;
}

static feed_sources set_up(arena *a, run_setup *setup) {
  const ps_run_options *o = &setup->options;
  setup->seed = o->seed;
  setup->last_step = o->steps == PS_NO_STEPS ? 0 : o->steps ? o->steps : 1;
  setup->passes_once = !setup->trains && !o->steps && !o->checkpoint;
  if (!setup->trains && !o->steps && o->checkpoint && o->output)
    fail(a->context, PS_ERROR_USAGE,
         "one pass through the data has no checkpoints; leave out --checkpoint, or give --steps");
  choose_save_folder(a, setup);
  open_checkpoint(a, setup);
  if (setup->resumes) resume(a, setup);
  feed_sources sources = open_data(a, setup);
  if (o->lent_count)
    open_loans(a, setup);
  else if (!setup->stored)
    open_weights(a, setup);
  if (o->checkpoint) setup->program = program_to_keep(a, setup->plan);
  check_outputs(a, setup);
  protect_inputs_of_run(a, setup, &sources);
  return sources;
}

static const module *whole_program(arena *a, const ps_plan *plan) {
  if (plan->source_module) return plan->source_module;
  return plan->source_text ? read_program(a, plan->source_text) : NULL;
}

/* Marks each op with the stage on which `like` computes the value of that name, or else with that of the op
 * before. */
static void cut_like(arena *a, module *m, const ps_plan *like) {
  name_map stages = {.arena = a};
  for (const rank_plan *rank = like->ranks; rank < like->ranks + like->rank_count; rank++)
    for (const sub_program *p = rank->programs; p < rank->programs + rank->program_count; p++)
      for (int v = 0; p->type == JOB_FORWARD && v < p->body->value_count; v++)
        if (value_op(p->body, v)->arg_count && p->body->values[v].name)
          name_map_add(&stages, p->body->values[v].name, p->stage);
  int stage = 0;
  for (op *o = m->ops; o < m->ops + m->op_count; o++) {
    int found = o->result_count ? name_map_get(&stages, m->values[o->first_result].name) : -1;
    o->stage = stage = found > stage ? found : stage;
  }
}

/* The same ranks and stages; with no backward pass, the schedule has nothing to decide. */
static ps_plan *plan_evaluation(arena *a, const ps_plan *plan, run_setup *setup, const ps_plan *like) {
  if (!setup->whole)
    fail(a->context, PS_ERROR_INPUT,
         "--evaluate needs the whole program, and this plan was made from its ranks' own");
  const op *minimize = find_minimize(setup->whole);
  setup->terms = minimize ? loss_term_count(minimize) : 0;
  const ps_layout *from = &plan->layout;
  const ps_plan *placed = like ? like : plan;
  int chunks = (placed->stage_count + from->pp - 1) / from->pp;
  bool folds_back = like && chunks > 1 && like->stage_rank[like->rank_count] != 0;
  ps_layout layout = {.size = sizeof layout,
                      .precision = from->precision,
                      .pp = from->pp,
                      .micro_batches = from->micro_batches,
                      .chunks = chunks,
                      .schedule = folds_back   ? "zbv"
                                  : chunks > 1 ? "looped-bfs"
                                               : "1f1b",
                      .dp = from->dp,
                      .tp = from->tp,
                      .ep = from->ep,
                      .sequence_parallel = from->sequence_parallel};
  module *m = evaluation_program(a, setup->whole);
  if (like) cut_like(a, m, like);
  return compile_checked(a, m, &layout);
}

static void plan_counting(arena *a, run_setup *setup) {
  const module *m = counting_program(a, setup->whole);
  if (!m) return;
  setup->terms = loss_term_count(find_minimize(setup->whole));
  setup->counting = compile_checked(a, m, NULL);
  interpreter_check(a, setup->counting, device_table_named(a, "cpu"));
}

void prepare_plan(arena *a, run_setup *setup, ps_plan *plan, const ps_plan *like) {
  const ps_run_options *o = &setup->options;
  fail_unless_ok(a->context, ps_plan_verify(plan, NULL));
  if (plan->kind == PLAN_OF_RANKS)
    plan = join_ranks(a, plan, like || o->weights || o->weight_count || o->resume);
  setup->whole = whole_program(a, plan);
  setup->model = plan->model;
  if (o->evaluate)
    plan = plan_evaluation(a, plan, setup, like);
  else if (setup->whole)
    plan_counting(a, setup);
  interpreter_check(a, plan, setup->device);
  setup->plan = plan;
  setup->catalog = catalog_of(a, plan);
  setup->files =
      file_tensors_of(a, setup->catalog->parameters.items, setup->catalog->parameters.count, false);
  setup->micro_batches = (int64_t)plan->layout.micro_batches * rank_view_of(plan, 0).replica_count;
  setup->trains = plan_trains(plan);
}

static void prepare(arena *a, ps_plan *plan, run_setup *setup, launch_request *request) {
  request->device = setup->device = device_table_named(a, request->options.device);
  prepare_plan(a, setup, plan, NULL);
  request->plan = setup->plan;
  request->options.ranks = rank_view_count(setup->plan);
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

void read_run_options(ps_context *context, run_setup *setup, const ps_run_options *options) {
  *setup = (run_setup){.first_step = 1};
  read_options(context, &setup->options, sizeof setup->options, options);
  check_options(context, &setup->options);
}

launch_request prepare_run(arena *a, run_setup *setup, ps_plan *plan) {
  const ps_run_options *o = &setup->options;
  launch_request request = {.options = {.transport = o->transport,
                                        .device = o->device ? o->device : "cpu",
                                        .ranks = rank_view_count(plan),
                                        .timeout = o->timeout,
                                        .store = o->store,
                                        .interrupt = o->interrupt},
                            .asked_to_end = o->save_and_stop};
  launch_check(a->context, &request.options);
  prepare_or_tell(a, plan, setup, &request);
  return request;
}
