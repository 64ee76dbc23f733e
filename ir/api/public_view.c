#include "ir/api/public_view.h"
#include "ir/plan/program_facts.h"

#include <string.h>

#include "ir/dialect.h"

_Static_assert((int)PS_OTHER_DTYPE == (int)DTYPE_OTHER && (int)PS_ATTRIBUTE_OTHER == (int)ATTR_OTHER,
               "the public enumerations follow the private ones");

ps_type view_type(const type *t) { return (ps_type){(ps_dtype)t->dtype, t->rank, t->dims}; }

static ps_attribute view_attribute(arena *a, const attr *from) {
  ps_attribute view = {.key = from->key, .kind = (ps_attribute_kind)from->kind};
  switch (from->kind) {
    case ATTR_INT:
    case ATTR_BOOL: view.integer = from->integer, view.real = (double)from->integer; break;
    case ATTR_FLOAT: view.real = from->real; break;
    case ATTR_STRING: view.string = from->string; break;
    case ATTR_OTHER: view.string = from->spelling; break;
    case ATTR_LIST: {
      ps_attribute *items = arena_alloc(a, (size_t)from->count, sizeof *items);
      for (int i = 0; i < from->count; i++) items[i] = view_attribute(a, &from->items[i]);
      view.items = items;
      view.item_count = (size_t)from->count;
    }
  }
  return view;
}

static void view_attributes(arena *a, const op *o, ps_op *view) {
  attr role_mark = attr_string("role", role_name(o->role)), stage_mark = attr_int("stage", o->stage);
  size_t count = 0, marks = (o->role != ROLE_UNSET) + (o->stage != NO_STAGE);
  ps_attribute *attributes = arena_alloc(a, o->attr_count + marks, sizeof *attributes);
  for (int i = 0; i < o->attr_count; i++) attributes[count++] = view_attribute(a, &o->attrs[i]);
  if (o->role != ROLE_UNSET) attributes[count++] = view_attribute(a, &role_mark);
  if (o->stage != NO_STAGE) attributes[count++] = view_attribute(a, &stage_mark);
  view->attributes = attributes;
  view->attribute_count = count;
}

const ps_op *view_op(arena *a, const module *m, const op *o) {
  const char **names = arena_alloc(a, o->result_count, sizeof *names);
  ps_type *types = arena_alloc(a, o->result_count, sizeof *types);
  for (int k = 0; k < o->result_count; k++) {
    names[k] = m->values[o->first_result + k].name;
    types[k] = view_type(result_type(m, o, k));
  }
  ps_op view = {.size = sizeof view,
                .name = o->name,
                .args = arena_copy(a, op_args(m, o), (size_t)o->arg_count, sizeof(ps_value)),
                .arg_count = (size_t)o->arg_count,
                .result_count = o->result_count,
                .result_names = names,
                .result_types = types,
                .handle = module_is_native(m) ? (void *)o->extra : NULL,
                .line = o->line,
                .first_result = o->first_result};
  view_attributes(a, o, &view);
  return arena_copy(a, &view, 1, sizeof view);
}

static const ps_op *const *view_ops(arena *a, const module *m) {
  const ps_op **ops = arena_alloc(a, (size_t)m->op_count, sizeof *ops);
  for (int i = 0; i < m->op_count; i++) ops[i] = view_op(a, m, &m->ops[i]);
  return ops;
}

ps_status ps_module_ops(const ps_module *m, const ps_op *const **ops, size_t *count) {
  trap t;
  *ops = NULL;
  *count = 0;
  if (TRAP(module_context(m), &t)) {
    *ops = view_ops(m->tables, m);
    *count = (size_t)m->op_count;
  }
  return trap_close(&t);
}

size_t ps_module_value_count(const ps_module *m) { return (size_t)m->value_count; }

ps_status ps_module_value(const ps_module *m, ps_value v, const char **name, ps_type *t) {
  if (v >= 0 && v < m->value_count) { /* with no trap, so that many threads may read one plan */
    if (name) *name = m->values[v].name;
    if (t) *t = view_type(value_type(m, v));
    return PS_OK;
  }
  trap refusal;
  if (TRAP(module_context(m), &refusal))
    fail(module_context(m), PS_ERROR_USAGE, "there is no value %d; the module has %d", v, m->value_count);
  return trap_close(&refusal);
}

const ps_attribute *ps_attribute_find(const ps_attribute *attributes, size_t count, const char *key) {
  for (size_t i = 0; i < count; i++)
    if (attributes[i].key && strcmp(attributes[i].key, key) == 0) return &attributes[i];
  return NULL;
}

/* The public numbers are promised, while the private ones follow the order of a step. */
const char *ps_job_type_name(ps_job_type kind) {
  static const char *const names[] = {"recv_forward", "forward",    "send_forward", "recv_backward",
                                      "backward",     "backward_b", "backward_w",   "send_backward",
                                      "opt",          "reduce_grad"};
  return (unsigned)kind < sizeof names / sizeof *names ? names[kind] : NULL;
}

static ps_job_type view_job_type(job_type private_type) {
  ps_job_type kind = 0;
  while (ps_job_type_name(kind) && strcmp(ps_job_type_name(kind), job_type_name(private_type)) != 0) kind++;
  return kind;
}

static void view_outputs(arena *a, const module *m, ps_program_view *view) {
  ps_named_value *outputs = NULL;
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if (!(o->traits & (TRAIT_KEEPS | TRAIT_NAMED)) || op_shared_value(m, o) == NO_VALUE) continue;
    outputs = arena_grow(a, outputs, view->output_count, sizeof *outputs);
    outputs[view->output_count++] = (ps_named_value){m->dialect->shared_name(m, o), op_shared_value(m, o)};
  }
  view->outputs = outputs;
}

static void view_messages(arena *a, const ps_plan *plan, const sub_program *program, ps_program_view *view) {
  int count;
  const message_fact *facts = list_program_messages(a, plan, program, &count);
  ps_message_view *messages = arena_alloc(a, (size_t)count, sizeof *messages);
  for (int i = 0; i < count; i++)
    messages[i] = (ps_message_view){
        facts[i].sends, facts[i].peer_rank, {facts[i].name, facts[i].value}, type_bytes(facts[i].type)};
  view->messages = messages;
  view->message_count = (size_t)count;
}

static const ps_program_view *view_program(arena *a, const ps_plan *plan, const sub_program *program) {
  const module *m = program->body;
  const char **inputs = NULL;
  size_t count = 0;
  for (int i = 0; i < m->op_count; i++) {
    if (!(m->ops[i].traits & TRAIT_TAKES)) continue;
    inputs = arena_grow(a, inputs, count, sizeof *inputs);
    inputs[count++] = m->dialect->shared_name(m, &m->ops[i]);
  }
  ps_program_view view = {.stage = program->stage,
                          .type = view_job_type(program->type),
                          .piece = program->piece,
                          .module = m,
                          .ops = view_ops(a, m),
                          .op_count = (size_t)m->op_count,
                          .inputs = inputs,
                          .input_count = count,
                          .source_ops = program->source_ops,
                          .source_op_count = (size_t)program->source_op_count};
  view_outputs(a, m, &view);
  view_messages(a, plan, program, &view);
  return arena_copy(a, &view, 1, sizeof view);
}

static void view_stages(arena *a, const ps_plan *plan, ps_rank_view *view) {
  int *stages = NULL;
  for (int stage = 0; stage < plan->stage_count; stage++) {
    if (plan->stage_rank[stage] != view->rank) continue;
    stages = arena_grow(a, stages, view->stage_count, sizeof *stages);
    stages[view->stage_count++] = stage;
  }
  view->stages = stages;
}

static const ps_rank_view *view_rank(arena *a, const ps_plan *plan, const rank_plan *rank) {
  const ps_program_view **programs = arena_alloc(a, (size_t)rank->program_count, sizeof *programs);
  for (int p = 0; p < rank->program_count; p++) programs[p] = view_program(a, plan, &rank->programs[p]);
  ps_job *jobs = arena_alloc(a, (size_t)rank->jobs.count, sizeof *jobs);
  for (int i = 0; i < rank->jobs.count; i++) {
    job j = rank->jobs.items[i];
    /* In a plan that has not been verified, a job may name another rank's stage. */
    int p = plan->stage_rank[j.stage] == rank->rank ? plan_program_index(plan, j) : -1;
    jobs[i] = (ps_job){view_job_type(j.type), j.stage, j.micro_batch, p < 0 ? NULL : programs[p]};
  }
  ps_rank_view view = {.rank = rank->rank,
                       .peak_bytes = rank->peak_bytes,
                       .jobs = jobs,
                       .job_count = (size_t)rank->jobs.count,
                       .programs = programs,
                       .program_count = (size_t)rank->program_count};
  view_stages(a, plan, &view);
  return arena_copy(a, &view, 1, sizeof view);
}

const ps_plan_view *view_plan(arena *a, const ps_plan *plan) {
  const ps_rank_view **ranks = arena_alloc(a, (size_t)plan->rank_count, sizeof *ranks);
  for (int r = 0; r < plan->rank_count; r++) ranks[r] = view_rank(a, plan, &plan->ranks[r]);
  ps_plan_view view = {.schedule = plan->layout.schedule,
                       .pp = plan->layout.pp,
                       .dp = plan->layout.dp,
                       .tp = plan->layout.tp,
                       .stages = plan->stage_count,
                       .micro_batches = plan->layout.micro_batches,
                       .ranks = ranks,
                       .rank_count = (size_t)plan->rank_count,
                       .stage_ranks = plan->stage_rank,
                       .has_prediction = plan->has_prediction,
                       .makespan = plan->predicted.makespan,
                       .span = plan->predicted.span,
                       .bubble_rate = plan->predicted.bubble_rate};
  return arena_copy(a, &view, 1, sizeof view);
}

ps_status ps_plan_walk(const ps_plan *plan, const ps_plan_view **view) {
  trap t;
  *view = NULL;
  if (TRAP(plan->arena->context, &t)) *view = view_plan(plan->arena, plan);
  return trap_close(&t);
}
