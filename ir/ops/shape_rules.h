/* Shape rules: each checks an op's arguments and infers its results. A kernel relies on what its rule
 * checked, also in a plan that was edited by hand. */
#ifndef IR_OPS_SHAPE_RULES_H
#define IR_OPS_SHAPE_RULES_H

#include "ir/module.h"

typedef struct shape_call {
  const module *m;
  const op *op; /* only its name, kind, attributes and place are set */
  const int *args;
  int arg_count;
  const type *const *given; /* the result types, or NULL; always there for an op with TRAIT_TYPED */
  type results[3];          /* for the rule to fill in, unless the op has TRAIT_TYPED */
} shape_call;

typedef void shape_rule(shape_call *call);

/* Fails at the op's place, with its name in front. */
noreturn void refuse(const shape_call *call, const char *format, ...) PRINTF_LIKE(2);

static inline const type *operand(const shape_call *call, int i) {
  return value_type(call->m, call->args[i]);
}
/* Such as "%x is f32[2, 3]". */
const char *describe_operand(const shape_call *call, int i);
/* Each returns the argument's type. */
const type *need_float(const shape_call *call, int i, int least_rank);
const type *need_type(const shape_call *call, int i, const type *wanted);
int need_axis(const shape_call *call, int64_t axis, const type *x);

shape_rule shape_of_assign, shape_of_attention, shape_of_attention_grad, shape_of_binary, shape_of_broadcast,
    shape_of_cast, shape_of_concat, shape_of_constant, shape_of_copy, shape_of_cross_entropy,
    shape_of_cross_entropy_grad, shape_of_difference, shape_of_embedding, shape_of_embedding_grad,
    shape_of_float_map, shape_of_gradient_scale, shape_of_learning_rate, shape_of_linear,
    shape_of_linear_grad, shape_of_linear_grad_weight, shape_of_matmul, shape_of_mean, shape_of_minimize,
    shape_of_norm, shape_of_norm_grad, shape_of_norm_grad_weight, shape_of_pad, shape_of_param,
    shape_of_quotient, shape_of_report, shape_of_reshape, shape_of_scale, shape_of_slice, shape_of_softmax,
    shape_of_square_sum, shape_of_sum, shape_of_sum_to, shape_of_tally, shape_of_transpose, shape_of_update;
shape_rule shape_of_all_gather, shape_of_all_to_all, shape_of_declared, shape_of_dist_reshape,
    shape_of_own_part, shape_of_redistribute, shape_of_reduce_scatter, shape_of_reshard, shape_of_short_shard,
    shape_of_sum_replicas;
shape_rule shape_of_combine, shape_of_combine_grad_gates, shape_of_dispatch, shape_of_route,
    shape_of_route_grad;
shape_rule shape_of_compare, shape_of_masked_fill;

#endif
