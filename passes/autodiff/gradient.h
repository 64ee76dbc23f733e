/* What `differentiate`, the gradient rules and the optimizer share. */
#ifndef PASSES_AUTODIFF_GRADIENT_H
#define PASSES_AUTODIFF_GRADIENT_H

#include "ir/build.h"
#include "pipesplit/plan.h"

/* The backward pass being appended to a copy of the forward program. */
typedef struct backward_pass {
  module *m;
  arena *scratch;
  const ps_layout *layout;
  op forward;        /* the op being differentiated */
  const bool *flows; /* for each forward value: whether it gets a gradient */
  struct gradient_sum *sums;
} backward_pass;

/* Gives the gradients of the op's arguments. `dy` is that of its first result. */
typedef void gradient_rule(backward_pass *b, int dy);
/* NULL for an op that has none. */
gradient_rule *gradient_rule_of(op_kind kind);

static inline int forward_arg(const backward_pass *b, int i) { return op_args(b->m, &b->forward)[i]; }
static inline bool wants_gradient(const backward_pass *b, int i) {
  return i < b->forward.arg_count && b->flows[forward_arg(b, i)];
}

/* The whole gradient of a forward value, once all its users have given theirs; NO_VALUE if none did. */
int gradient_of(backward_pass *b, int v);
/* A fresh name for a value on the way to the gradient of argument i. */
const char *gradient_name(backward_pass *b, int i);

/* Adds `g` to the gradient of argument i, summed first over the axes along which that was broadcast. */
void give(backward_pass *b, int i, int g);
/* Gives the result of a new op, which has the argument's type. An op that can, adds straight into a
 * parameter's accumulator. */
void give_op(backward_pass *b, int i, op header, const int *args, int arg_count);
/* Gives `g` as the gradient of the part of argument 0 that starts at `start` along `axis`. */
void give_slice(backward_pass *b, int g, int axis, int64_t start);

/* A parameter's gradient: one accumulator for each use, in program order. */
typedef struct parameter_gradient {
  int parameter;
  int *accumulators;
  int count;
} parameter_gradient;

static const type tally_type = {.dtype = DTYPE_F64, .rank = 1, .dims = {2}};

/* Appends what happens once a step. A parameter is updated on the stage of its first accumulator; the
 * `report` has no stage, since every rank runs it. */
void add_optimizer(const backward_pass *b, const op *minimize, const int *tallies,
                   const parameter_gradient *gradients, int count);

#endif
