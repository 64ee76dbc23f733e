/* Shape rules: each checks an op's arguments and infers its results. A kernel relies on what its rule
 * checked, also in a plan that was edited by hand. */
#ifndef IR_SHAPE_CHECKS_H
#define IR_SHAPE_CHECKS_H

#include "ir/module.h"

typedef struct shape_call {
  const module *m;
  const op *op; /* only its name, kind, attributes and place are set */
  const int *args;
  int arg_count;
  const type *const *given; /* the result types, or NULL; always there for an op with TRAIT_TYPED */
  /* Set where an op that rounds has both f32 and bf16: its rule then sees all of them as f32. */
  const type *const *widened;
  type results[3]; /* for the rule to fill in, unless the op has TRAIT_TYPED */
} shape_call;

/* Fails at the op's place, with its name in front. */
noreturn void refuse(const shape_call *call, const char *format, ...) PRINTF_LIKE(2);

static inline const type *operand(const shape_call *call, int i) {
  return call->widened ? call->widened[i] : value_type(call->m, call->args[i]);
}
/* Such as "%x is f32[2, 3]". */
const char *describe_operand(const shape_call *call, int i);
/* Each returns the argument's type. */
const type *need_float(const shape_call *call, int i, int least_rank);
const type *need_type(const shape_call *call, int i, const type *wanted);
int need_axis(const shape_call *call, int64_t axis, const type *x);

#endif
