/* Reverse-mode differentiation. Gradients of one value are added in the reverse of program order; each use of
 * a parameter has an accumulator of its own. Neither depends on where the cuts fall. */
#include "passes/autodiff/differentiate.h"

#include <stdlib.h>

#include "passes/autodiff/gradient.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/autodiff/loss_terms.h"
#include "passes/mesh/replicas.h"

typedef struct slice_gradient {
  int value, axis;
  int64_t start;
} slice_gradient;

typedef struct gradient_sum {
  int value, names_used;
  int count; /* of whichever list the value has */
  union {
    int *accumulators;      /* a parameter's */
    slice_gradient *slices; /* any other value's: held back, since they often tile it */
  };
} gradient_sum;

static bool is_parameter(const backward_pass *b, int v) { return value_op(b->m, v)->kind == OP_PARAM; }

static const char *fresh_name(backward_pass *b, int v) {
  int number = ++b->sums[v].names_used;
  const char *name = b->m->values[v].name;
  return number == 1 ? arena_format(b->m->store, "%s@grad", name)
                     : arena_format(b->m->store, "%s@grad%d", name, number);
}

const char *gradient_name(backward_pass *b, int i) { return fresh_name(b, forward_arg(b, i)); }

static void accumulate(backward_pass *b, int parameter, op header, const int *args, int arg_count) {
  enum { MOST_ARGS = 4 };
  gradient_sum *sum = &b->sums[parameter];
  const char *name = arena_format(b->m->store, "%s@sum%d", b->m->values[parameter].name, sum->count);
  int all[MOST_ARGS + 1];
  for (int k = 0; k < arg_count; k++) all[k] = args[k];
  op state = op_like(OP_STATE, &b->forward);
  declare_like(b->m->store, &state, value_op(b->m, parameter));
  all[arg_count] = build_value(b->m, state, NULL, 0, name, value_type(b->m, parameter));
  build_value(b->m, header, all, arg_count + 1, NULL, NULL);
  sum->accumulators =
      arena_grow(b->scratch, sum->accumulators, (size_t)sum->count, sizeof *sum->accumulators);
  sum->accumulators[sum->count++] = all[arg_count];
  sum_over_replicas(b->m, &b->forward, all[arg_count], parameter, b->layout);
}

static void add_to_sum(backward_pass *b, int v, int g) {
  int earlier = b->sums[v].value;
  if (earlier != NO_VALUE)
    g = build_value(b->m, op_like(OP_ADD, &b->forward), VALUES(earlier, g), fresh_name(b, v), NULL);
  b->sums[v].value = g;
}

void give(backward_pass *b, int i, int g) {
  if (!wants_gradient(b, i)) return;
  int v = forward_arg(b, i);
  if (is_parameter(b, v) || !type_same_shape(value_type(b->m, v), value_type(b->m, g)))
    give_op(b, i, op_like(OP_SUM_TO, &b->forward), VALUES(g));
  else
    add_to_sum(b, v, g);
}

void give_op(backward_pass *b, int i, op header, const int *args, int arg_count) {
  if (!wants_gradient(b, i)) return;
  int v = forward_arg(b, i);
  if (is_parameter(b, v) && (header.traits & TRAIT_ACCUMULATES)) {
    accumulate(b, v, header, args, arg_count);
    return;
  }
  int g = build_value(b->m, header, args, arg_count, fresh_name(b, v), value_type(b->m, v));
  if (is_parameter(b, v))
    accumulate(b, v, op_like(OP_SUM_TO, &b->forward), VALUES(g));
  else
    add_to_sum(b, v, g);
}

static int pad_slice(backward_pass *b, int v, slice_gradient slice) {
  op pad = op_like(OP_PAD, &b->forward);
  op_set_attr(b->m->store, &pad, attr_int("axis", slice.axis));
  op_set_attr(b->m->store, &pad, attr_int("start", slice.start));
  return build_value(b->m, pad, VALUES(slice.value), fresh_name(b, v), value_type(b->m, v));
}

void give_slice(backward_pass *b, int g, int axis, int64_t start) {
  int v = forward_arg(b, 0);
  slice_gradient slice = {g, axis, start};
  if (is_parameter(b, v)) {
    give(b, 0, pad_slice(b, v, slice));
    return;
  }
  gradient_sum *sum = &b->sums[v];
  sum->slices = arena_grow(b->scratch, sum->slices, (size_t)sum->count, sizeof *sum->slices);
  sum->slices[sum->count++] = slice;
}

static int by_start(const void *left, const void *right) {
  const slice_gradient *x = left, *y = right;
  return x->start != y->start ? (x->start < y->start ? -1 : 1) : x->value - y->value;
}

static bool slices_tile(const backward_pass *b, int v) {
  const gradient_sum *sum = &b->sums[v];
  int axis = sum->slices[0].axis;
  int64_t end = 0;
  for (int i = 0; i < sum->count; i++) {
    if (sum->slices[i].axis != axis || sum->slices[i].start != end) return false;
    end += value_type(b->m, sum->slices[i].value)->dims[axis];
  }
  return end == value_type(b->m, v)->dims[axis];
}

static int join_slices(backward_pass *b, int v) {
  const gradient_sum *sum = &b->sums[v];
  int *parts = arena_ints(b->scratch, (size_t)sum->count, NO_VALUE);
  for (int i = 0; i < sum->count; i++) parts[i] = sum->slices[i].value;
  op concat = op_like(OP_CONCAT, &b->forward);
  op_set_attr(b->m->store, &concat, attr_int("axis", sum->slices[0].axis));
  return build_value(b->m, concat, parts, sum->count, fresh_name(b, v), NULL);
}

int gradient_of(backward_pass *b, int v) {
  gradient_sum *sum = &b->sums[v];
  if (!sum->count) return sum->value;
  qsort(sum->slices, (size_t)sum->count, sizeof *sum->slices, by_start);
  if (slices_tile(b, v)) {
    add_to_sum(b, v, join_slices(b, v));
  } else {
    for (int i = 0; i < sum->count; i++) add_to_sum(b, v, pad_slice(b, v, sum->slices[i]));
  }
  sum->count = 0;
  return sum->value;
}

static void enter(backward_pass *b, const op *forward) {
  b->forward = *forward;
  b->forward.role = ROLE_BACKWARD;
}

static void differentiate_op(backward_pass *b, const op *o) {
  bool reached = false;
  for (int k = 0; k < o->result_count; k++) reached |= b->flows[o->first_result + k];
  if (!reached || o->kind == OP_PARAM) return;
  gradient_rule *rule = gradient_rule_of(o->kind);
  if (!rule)
    fail_at(module_context(b->m), op_location(b->m, o), "%s has no gradient; put stop_gradient on its result",
            o->name);
  enter(b, o);
  rule(b, gradient_of(b, b->forward.first_result));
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
    if (!sum->count || !is_parameter(b, v)) continue;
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
    enter(&b, &minimize);
    const int *tallies = start_backward(&b);
    for (int i = m->op_count - 2; i >= 0; i--) differentiate_op(&b, &out->ops[i]);
    finish_with_optimizer(&b, &minimize, tallies, m->value_count);
  }
  arena_free(scratch);
  return out;
}
