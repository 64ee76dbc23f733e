/* Parameters and gradients that stay in the host's memory. */
#include <string.h>

#include "runtime/tensors/memory_tensors.h"
#include "runtime/trainer/run.h"

static bool plan_updates(const ps_plan *plan) {
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++)
    for (const sub_program *p = rank->programs; p < rank->programs + rank->program_count; p++)
      for (int i = 0; i < p->body->op_count; i++)
        if (p->body->ops[i].kind == OP_SGD || p->body->ops[i].kind == OP_ADAMW) return true;
  return false;
}

/* Ranks of one process are given the same memory, so only one of them may write to each tensor. */
static void require_lendable(ps_context *context, const run_setup *setup) {
  const ps_run_options *o = &setup->options;
  const ps_layout *layout = &setup->plan->layout;
  bool has_threads = !o->transport || strcasecmp(o->transport, "threads") == 0;
  const char *lack = setup->device->streams                       ? "the CPU device"
                     : o->weights || o->weight_count || o->resume ? "that no other weights are given"
                     : plan_updates(setup->plan)                  ? "minimize's optimizer \"none\""
                     : layout->tp > 1 || layout->shard_optimizer  ? "a layout that divides no tensor"
                     : layout->dp > 1 && has_threads              ? "a process for each replica"
                                                                  : NULL;
  if (lack) fail(context, PS_ERROR_USAGE, "lent tensors need %s", lack);
}

void open_loans(arena *a, run_setup *setup) {
  const ps_run_options *o = &setup->options;
  const held_tensors *parameters = &setup->catalog->parameters;
  require_lendable(a->context, setup);
  const tensor_set *given = memory_tensors_open(a, "the lent tensors", o->lent_tensors, o->lent_count);
  for (const held_tensor *t = parameters->items; t < parameters->items + parameters->count; t++)
    if (!tensor_set_find(given, t->name))
      fail(a->context, PS_ERROR_INPUT, "the parameter %%%s is not among the lent tensors", t->name);
  setup->lent = (rank_tensors){arena_alloc(a, o->lent_count, sizeof(rank_tensor)), given->count};
  for (int i = 0; i < given->count; i++) {
    const ps_named_tensor *x = &o->lent_tensors[i];
    size_t stem = strcspn(x->name, "@");
    const held_tensor *t = held_tensor_named(parameters, arena_string(a, x->name, stem));
    if (!t || (x->name[stem] && strcmp(x->name + stem, "@gradient") != 0))
      fail(a->context, PS_ERROR_INPUT, "the lent tensor %.200s is no parameter, nor the gradient of one",
           x->name);
    box whole = box_whole(&t->whole);
    if ((int)x->dtype != (int)t->whole.dtype || !box_equal(&whole, &given->items[i].whole) ||
        (uintptr_t)x->data % 64)
      fail(a->context, PS_ERROR_INPUT, "the lent tensor %s must be %s, at a multiple of 64 bytes", x->name,
           describe_type(a, &t->whole));
    setup->lent.items[i] =
        (rank_tensor){.name = given->items[i].name, .type = &t->whole, .buffer = (void *)x->data};
  }
}
