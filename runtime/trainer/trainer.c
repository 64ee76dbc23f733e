/* A trainer's calls are short runs, on ranks that keep their plans loaded. The first plan lends the others
 * its tensors. */
#include "pipesplit/trainer.h"

#include <inttypes.h>
#include <libgen.h>
#include <unistd.h>

#include "runtime/checkpoint/shelf.h"
#include "runtime/launch/crew.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/trainer/run.h"

typedef struct loaded_plan {
  ps_plan *given;
  bool evaluates;
  run_setup setup; /* what each call's starts from */
  rank_run *ranks; /* by rank; only this process's are filled in */
  struct loaded_plan *next;
} loaded_plan;

struct ps_trainer {
  arena *arena;
  crew *crew;
  loaded_plan first;
  int64_t steps;
  const char *folder; /* whose newest checkpoint this trainer saved or resumed; or NULL */
  int64_t saved_step;
  bool was_written; /* since then */
};

typedef struct call {
  ps_trainer *trainer;
  loaded_plan *plan;
  run_setup setup;
  ps_run_step result;
} call;

static void load_on_rank(const launched_rank *self, void *user) {
  const call *c = user;
  const loaded_plan *first = &c->trainer->first;
  open_rank(&c->plan->ranks[self->rank], self, self->arena, &c->plan->setup,
            c->plan == first ? NULL : &first->ranks[self->rank]);
}

static void load(ps_trainer *t, loaded_plan *plan) {
  plan->ranks = arena_alloc(t->arena, (size_t)rank_view_count(plan->setup.plan), sizeof *plan->ranks);
  crew_do(t->crew, load_on_rank, &(call){.trainer = t, .plan = plan});
}

/* Only rank 0 adds up an evaluation. */
static void share_loss(rank_run *run) {
  int64_t bits = INT64_MIN;
  if (run->view.rank == 0) memcpy(&bits, &run->latest.loss, sizeof bits);
  link_maximum(&run->link, &bits, 1, "the loss");
  memcpy(&run->latest.loss, &bits, sizeof bits);
}

static void call_on_rank(const launched_rank *self, void *user) {
  call *c = user;
  rank_run *run = &c->plan->ranks[self->rank], at_rest = *run;
  run->setup = &c->setup;
  run->arena = arena_new(self->arena);
  open_results(run);
  if (c->setup.options.checkpoint) open_checkpoints(run);
  if (c->setup.weights) load_weights(run);
  run_to_the_end(run);
  if (c->plan->evaluates) share_loss(run);
  if (!self->shares_process || self->rank == 0) c->result = run->latest;
  arena_free(run->arena);
  *run = at_rest;
}

static bool is_held_alike(const held_tensor *a, const held_tensor *b) {
  if (!type_equal(&a->whole, &b->whole) || a->holding_count > b->holding_count) return false;
  for (const holding *h = a->holdings; h < a->holdings + a->holding_count; h++) {
    const holding *other = holding_of(b, h->rank);
    if (!other || !box_equal(&h->part, &other->part)) return false;
  }
  return true;
}

/* A plan that trains must also leave out no copy of a parameter, which would then fall behind. */
static void require_tensors(ps_context *context, const held_tensors *wanted, const held_tensors *held,
                            bool trains) {
  for (const held_tensor *t = wanted->items; t < wanted->items + wanted->count; t++) {
    const held_tensor *own = held_tensor_named(held, t->name);
    if (!own)
      fail(context, PS_ERROR_INPUT, "the trainer has no tensor %%%s; open it with a plan that has them all",
           t->name);
    if (!is_held_alike(t, own) || (trains && !is_held_alike(own, t)))
      fail(context, PS_ERROR_INPUT,
           "this plan has %%%s in another shape, or on other ranks, than the trainer; give both programs the "
           "same "
           "layout and stage marks",
           t->name);
  }
}

static loaded_plan *find_plan(arena *scratch, ps_trainer *t, ps_plan *plan, bool evaluates) {
  if (!plan) plan = t->first.given;
  for (loaded_plan *known = &t->first; known; known = known->next)
    if (known->given == plan && known->evaluates == evaluates) return known;
  const run_setup *first = &t->first.setup;
  if (plan->layout.pp != first->plan->layout.pp || rank_view_count(plan) != rank_view_count(first->plan))
    fail(scratch->context, PS_ERROR_INPUT,
         "this plan has other ranks than the trainer; split it with the same layout");
  arena *a = arena_new(scratch);
  loaded_plan *added = arena_alloc(a, 1, sizeof *added);
  *added = (loaded_plan){.given = plan, .evaluates = evaluates, .next = t->first.next};
  added->setup = (run_setup){.options = {.threads = first->options.threads, .evaluate = evaluates},
                             .device = first->device,
                             .seed = first->seed,
                             .is_shared = true};
  prepare_plan(a, &added->setup, plan, first->plan);
  added->setup.options.evaluate = false;
  const catalog *c = added->setup.catalog;
  require_tensors(a->context, &c->parameters, &first->catalog->parameters, added->setup.trains);
  require_tensors(a->context, &c->states, &first->catalog->states, true);
  arena_adopt(t->arena, a);
  load(t, added);
  return t->first.next = added;
}

/* It takes no step and has no data, until the caller says otherwise. */
static call call_for(arena *a, ps_trainer *t, loaded_plan *plan) {
  call c = {.trainer = t, .plan = plan, .setup = plan->setup};
  c.setup.options = (ps_run_options){0};
  c.setup.stored = NULL;
  c.setup.weights = NULL;
  c.setup.resumes = false;
  c.setup.position_count = 0;
  c.setup.first_step = t->steps + 1;
  c.setup.last_step = t->steps;
  c.setup.rates = arena_alloc(a, (size_t)c.setup.catalog->parameters.count, sizeof *c.setup.rates);
  return c;
}

static void give_data(arena *a, call *c, const ps_named_tensor *data, size_t count) {
  c->setup.options.data_tensors = data;
  c->setup.options.data_count = count;
  open_data(a, &c->setup);
}

/* A run would wrap round in too few rows, and leave too many unread. */
static void require_one_step(ps_context *context, const run_setup *setup, const ps_named_tensor *data,
                             size_t count) {
  bool any_whole = !count;
  for (const ps_named_tensor *x = data; x < data + count; x++) {
    const held_tensor *input = held_tensor_named(&setup->catalog->inputs, x->name);
    if (!input) continue;
    int64_t each = input->whole.rank ? input->whole.dims[0] : 1, rows = x->rank ? x->shape[0] : 1;
    any_whole |= rows == each * setup->micro_batches;
    if (rows != each && rows != each * setup->micro_batches)
      fail(context, PS_ERROR_INPUT, "%s has %" PRId64 " rows, but a step takes %" PRId64, x->name, rows,
           each * setup->micro_batches);
  }
  if (!any_whole)
    fail(context, PS_ERROR_INPUT, "the data is one micro-batch, but a step takes %" PRId64,
         setup->micro_batches);
}

static ps_run_step step(arena *a, ps_trainer *t, ps_plan *plan, const ps_named_tensor *data, size_t count) {
  call c = call_for(a, t, find_plan(a, t, plan, false));
  if (!c.setup.trains)
    fail(a->context, PS_ERROR_USAGE, "this plan's program has no minimize, so it cannot take a step");
  c.setup.last_step++;
  give_data(a, &c, data, count);
  require_one_step(a->context, &c.setup, data, count);
  crew_do(t->crew, call_on_rank, &c);
  t->steps++;
  return c.result;
}

static double evaluate(arena *a, ps_trainer *t, ps_plan *plan, const ps_named_tensor *data, size_t count) {
  call c = call_for(a, t, find_plan(a, t, plan, true));
  if (!c.setup.terms)
    fail(a->context, PS_ERROR_USAGE, "this plan's program has no minimize, so it has no loss");
  c.setup.options.evaluate = c.setup.passes_once = true;
  c.setup.first_step = c.setup.last_step = 1;
  give_data(a, &c, data, count);
  crew_do(t->crew, call_on_rank, &c);
  return c.result.loss;
}

static call call_on_parameter(arena *a, ps_trainer *t, const char *name) {
  call c = call_for(a, t, &t->first);
  if (name && !held_tensor_named(&c.setup.catalog->parameters, name))
    fail(a->context, PS_ERROR_INPUT, "the trainer has no parameter %%%.200s", name);
  c.setup.chosen = name;
  return c;
}

static void write_parameter(arena *a, ps_trainer *t, const ps_named_tensor *value) {
  const tensor_set *weights = memory_tensors_open(a, "the weights", value, 1);
  call c = call_on_parameter(a, t, value->name);
  c.setup.weights = weights;
  check_weights(a, &c.setup);
  crew_do(t->crew, call_on_rank, &c);
  t->was_written = true;
}

/* What could be refused on a rank is refused here first, since that would end the trainer. */
static void save(arena *a, ps_trainer *t, const char *folder) {
  call c = call_for(a, t, &t->first);
  if (!folder) fail(a->context, PS_ERROR_USAGE, "name a folder for the checkpoint");
  const char *parent = dirname(arena_string(a, folder, strlen(folder)));
  if (access(path_join(a, access(folder, F_OK) == 0 ? folder : parent, "."), W_OK) != 0)
    fail_for_file(a->context, "write", folder);
  c.setup.options.checkpoint = folder;
  c.setup.owns_checkpoints = t->folder && is_same_path(a, t->folder, folder);
  if (c.setup.owns_checkpoints && t->was_written && t->saved_step == t->steps)
    fail(a->context, PS_ERROR_INPUT,
         "%s has step %" PRId64 " already, from before a parameter was written; name another folder", folder,
         t->steps);
  if (!c.setup.owns_checkpoints && find_checkpoint(a, folder))
    fail(a->context, PS_ERROR_INPUT,
         "%s already holds another run's checkpoint; resume from it, or name another folder", folder);
  c.setup.program = program_to_keep(a, c.setup.plan);
  crew_do(t->crew, call_on_rank, &c);
  if (!c.setup.owns_checkpoints) t->folder = arena_format(t->arena, "%s", folder);
  t->saved_step = t->steps;
  t->was_written = false;
}

static ps_trainer *open_trainer(arena *scratch, ps_plan *plan, const ps_run_options *options) {
  arena *a = arena_new(scratch);
  ps_trainer *t = arena_copy(a, &(ps_trainer){.arena = a, .first.given = plan}, 1, sizeof *t);
  run_setup *setup = &t->first.setup;
  ps_run_options *o = &setup->options;
  read_run_options(a->context, setup, options);
  if (o->steps || o->tokens || o->data || o->data_count || o->random_data || o->save || o->output ||
      o->trace || o->checkpoint || o->evaluate || o->on_step || o->on_output || o->on_parameter)
    fail(a->context, PS_ERROR_USAGE,
         "a trainer gets its data, and gives its results, in its own calls; leave those options out");
  o->steps = PS_NO_STEPS;
  setup->is_shared = true;
  launch_request request = prepare_run(a, setup, plan);
  t->saved_step = t->steps = setup->first_step - 1;
  if (setup->resumes) t->folder = arena_format(a, "%s", o->resume);
  t->crew = crew_start(arena_new(a), &request);
  load(t, &t->first);
  arena_detach(a);
  return t;
}

ps_status ps_trainer_open(ps_plan *plan, const ps_run_options *options, ps_trainer **trainer) {
  trap t;
  *trainer = NULL;
  if (TRAP(plan->arena->context, &t)) *trainer = open_trainer(&t.scratch, plan, options);
  return trap_close(&t);
}

ps_status ps_trainer_step(ps_trainer *trainer, ps_plan *plan, const ps_named_tensor *data, size_t count,
                          ps_run_step *result) {
  trap t;
  if (TRAP(trainer->arena->context, &t)) {
    ps_run_step taken = step(&t.scratch, trainer, plan, data, count);
    if (result) *result = taken;
  }
  return trap_close(&t);
}

ps_status ps_trainer_evaluate(ps_trainer *trainer, ps_plan *plan, const ps_named_tensor *data, size_t count,
                              double *loss) {
  trap t;
  if (TRAP(trainer->arena->context, &t)) *loss = evaluate(&t.scratch, trainer, plan, data, count);
  return trap_close(&t);
}

ps_status ps_trainer_read(ps_trainer *trainer, const char *name,
                          bool (*on_parameter)(void *user, const ps_named_tensor *value), void *user) {
  trap t;
  if (TRAP(trainer->arena->context, &t)) {
    call c = call_on_parameter(&t.scratch, trainer, name);
    c.setup.options = (ps_run_options){.on_parameter = on_parameter, .user = user};
    crew_do(trainer->crew, call_on_rank, &c);
  }
  return trap_close(&t);
}

ps_status ps_trainer_write(ps_trainer *trainer, const ps_named_tensor *value) {
  trap t;
  if (TRAP(trainer->arena->context, &t)) write_parameter(&t.scratch, trainer, value);
  return trap_close(&t);
}

ps_status ps_trainer_save(ps_trainer *trainer, const char *folder) {
  trap t;
  if (TRAP(trainer->arena->context, &t)) save(&t.scratch, trainer, folder);
  return trap_close(&t);
}

int64_t ps_trainer_steps(const ps_trainer *trainer) { return trainer->steps; }

ps_status ps_trainer_set_steps(ps_trainer *trainer, int64_t steps) {
  trap t;
  if (TRAP(trainer->arena->context, &t)) {
    if (steps < 0 || steps >= PS_MOST_STEPS)
      fail(trainer->arena->context, PS_ERROR_USAGE, "%" PRId64 " is no number of steps", steps);
    trainer->steps = steps;
    trainer->was_written = true;
  }
  return trap_close(&t);
}

ps_status ps_trainer_close(ps_trainer *trainer) {
  if (!trainer) return PS_OK;
  trap t;
  if (TRAP(trainer->arena->context, &t)) crew_finish(trainer->crew);
  ps_status status = trap_close(&t);
  arena_free(trainer->arena);
  return status;
}
