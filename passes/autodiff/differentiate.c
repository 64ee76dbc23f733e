/* Reverse-mode differentiation. Gradients of one value are added in the reverse of program order; each use of
 * a parameter has an accumulator of its own. Neither depends on where the cuts fall. */
#include "passes/autodiff/differentiate.h"

#include "passes/autodiff/gradient_flow.h"
#include "passes/autodiff/loss_terms.h"
#include "passes/autodiff/optimizer.h"
#include "passes/mesh/replicas.h"

static void enter(backward_pass *b, const op *forward) {
  b->forward = *forward;
  b->forward.role = ROLE_BACKWARD;
}

static void differentiate_op(backward_pass *b, const op *o) {
  bool reached = false;
  for (int k = 0; k < o->result_count; k++) reached |= b->flows[o->first_result + k];
  if (!reached || o->kind == OP_PARAM) return;
  if (!op_info_of(o->kind)->gradient)
    fail_at(module_context(b->m), op_location(b->m, o), "%s has no gradient; put stop_gradient on its result",
            o->name);
  enter(b, o);
  op_info_of(o->kind)->gradient(b, gradient_of(b, b->forward.first_result));
}

static int constant_one(backward_pass *b, const char *name, const type *t) {
  op constant = op_like(OP_CONSTANT, &b->forward);
  op_set_attr(b->m->store, &constant, attr_int("value", 1));
  return build_value(b->m, constant, NULL, 0, name, t);
}

/* A summed term's counts come to 1 in a step. */
static int count_of(backward_pass *b, int term) {
  const type *number = &(type){.dtype = DTYPE_F32};
  if (!is_summed_term(&b->forward, term))
    return b->forward.arg_count > 1 ? forward_arg(b, 2 * term + 1) : constant_one(b, "@one", number);
  op constant = op_like(OP_CONSTANT, &b->forward);
  op_set_attr(b->m->store, &constant, attr_float("value", 1.0 / b->layout->micro_batches / b->layout->dp));
  return build_value(b->m, constant, NULL, 0, arena_format(b->m->store, "@part%d", term), number);
}

static int add_tally(backward_pass *b, int term) {
  int total = forward_arg(b, 2 * term), count = count_of(b, term);
  int tally = build_value(b->m, op_like(OP_STATE, &b->forward), NULL, 0,
                          term ? arena_format(b->m->store, "@tally%d", term) : "@tally", &tally_type);
  build_value(b->m, op_like(OP_TALLY, &b->forward), VALUES(total, count, tally), NULL, NULL);
  sum_over_replicas(b->m, &b->forward, tally, NO_VALUE, b->layout);
  return tally;
}

/* A lone term's gradient starts as 1, and the division by its count waits for the optimizer. Several terms'
 * gradients mix on their way, so each starts as its share. */
static int add_seed(backward_pass *b, int term) {
  const type *t = value_type(b->m, forward_arg(b, 2 * term));
  if (loss_term_count(&b->forward) == 1) return constant_one(b, gradient_name(b, 0), t);
  return build_value(b->m, op_like(OP_INPUT, &b->forward), NULL, 0,
                     arena_format(b->m->store, SHARE_PREFIX "%d", term), t);
}

/* Returns each term's tally. */
static const int *start_backward(backward_pass *b) {
  int terms = loss_term_count(&b->forward), *tallies = arena_ints(b->scratch, (size_t)terms, NO_VALUE);
  bool trains = false;
  for (int k = 0; k < terms; k++) {
    tallies[k] = add_tally(b, k);
    if (wants_gradient(b, 2 * k)) give(b, 2 * k, add_seed(b, k));
    trains |= wants_gradient(b, 2 * k);
  }
  if (!trains)
    notify(module_context(b->m), PS_WARNING, op_location(b->m, &b->forward),
           "the loss depends on no trainable parameter, so training will change nothing");
  return tallies;
}

static void finish_with_optimizer(backward_pass *b, const op *minimize, const int *tallies,
                                  int forward_values) {
  parameter_gradient *gradients = NULL;
  int count = 0;
  for (int v = 0; v < forward_values; v++) {
    const gradient_sum *sum = &b->sums[v];
    if (!sum->count || value_op(b->m, v)->kind != OP_PARAM) continue;
    int *in_program_order = arena_ints(b->scratch, (size_t)sum->count, NO_VALUE);
    for (int i = 0; i < sum->count; i++) in_program_order[i] = sum->accumulators[sum->count - 1 - i];
    gradients = arena_grow(b->scratch, gradients, (size_t)count, sizeof *gradients);
    gradients[count++] = (parameter_gradient){v, in_program_order, sum->count};
  }
  add_optimizer(b, minimize, tallies, gradients, count);
}

/* Values keep their numbers, since `minimize` has no result. Its arguments stay in the table for the backward
 * pass to read, and `header` is where they are. */
static void copy_forward(arena *scratch, module *out, const module *m, op *header) {
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  for (int i = 0; i < m->op_count; i++) {
    int copy = module_copy_op(out, m, &m->ops[i], map);
    out->ops[copy].role = ROLE_FORWARD;
    if (m->ops[i].kind == OP_MINIMIZE) *header = out->ops[--out->op_count];
  }
}

module *differentiate(arena *store, const module *m, const ps_layout *layout) {
  module *out = module_derive(store, m);
  arena *scratch = arena_new(store);
  op minimize = op_blank(OP_OPAQUE);
  copy_forward(scratch, out, m, &minimize);
  if (find_minimize(m)) {
    backward_pass b = {
        .m = out, .scratch = scratch, .layout = layout, .flows = find_gradient_flow(scratch, m)};
    b.sums = arena_alloc(scratch, (size_t)m->value_count, sizeof *b.sums);
    for (int v = 0; v < m->value_count; v++) b.sums[v].value = NO_VALUE;
    b.after_accumulating = sum_over_replicas;
    enter(&b, &minimize);
    const int *tallies = start_backward(&b);
    for (int i = m->op_count - 2; i >= 0; i--) differentiate_op(&b, &out->ops[i]);
    finish_with_optimizer(&b, &minimize, tallies, m->value_count);
  }
  arena_free(scratch);
  return out;
}
