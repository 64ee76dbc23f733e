/* What gradient rules build with. A rule runs only if some argument wants a gradient. */
#ifndef IR_OPS_GRADIENT_H
#define IR_OPS_GRADIENT_H

#include "ir/build.h"
#include "pipesplit/plan.h"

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

/* The backward pass being appended to a copy of the forward program. */
typedef struct backward_pass {
  module *m;
  arena *scratch;
  const ps_layout *layout;
  op forward;        /* the op being differentiated */
  const bool *flows; /* for each forward value: whether it gets a gradient */
  gradient_sum *sums;
  /* Called after each op that adds to an accumulator of `parameter`. */
  void (*after_accumulating)(module *m, const op *like, int accumulator, int parameter,
                             const ps_layout *layout);
} backward_pass;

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
/* The same for one of several ops whose results add up to the gradient. They share one accumulator. */
void give_part(backward_pass *b, int i, op header, const int *args, int arg_count, int part, int parts);
/* Gives each of `count` arguments, from the first on, one result of a new op. */
void give_results(backward_pass *b, int count, op header, const int *args, int arg_count);
/* Gives `g` as the gradient of the part of argument 0 that starts at `start` along `axis`. */
void give_slice(backward_pass *b, int g, int axis, int64_t start);

#endif
