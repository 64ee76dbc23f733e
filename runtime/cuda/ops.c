#include "runtime/cuda/ops.h"

#include "runtime/device/descriptor.h"

/* Sets of element types, as bits. */
enum {
  F32 = 1 << DTYPE_F32,
  F64 = 1 << DTYPE_F64,
  WHOLE = 1 << DTYPE_BOOL | 1 << DTYPE_U8 | 1 << DTYPE_I8 | 1 << DTYPE_I32 | 1 << DTYPE_I64,
  REALS = F32 | 1 << DTYPE_BF16,
  NUMBERS = REALS | WHOLE,
  EVERY = (1 << DTYPE_OTHER) - 1,
  AS_FIRST = 0,
  LIKE_FIRST = -1, /* or any of REALS, if it is one */
};

static const struct {
  void (*build)(op_builder *b);
  int first, others; /* the types that the first operand may have, and the rest */
} ops[OP_KIND_COUNT] = {
    [OP_CONSTANT] = {build_constant, NUMBERS, AS_FIRST},
    [OP_LINEAR] = {build_linear, REALS, REALS},
    [OP_MATMUL] = {build_matmul, REALS, REALS},
    [OP_ADD] = {build_binary, NUMBERS, LIKE_FIRST},
    [OP_SUB] = {build_binary, NUMBERS, LIKE_FIRST},
    [OP_MUL] = {build_binary, NUMBERS, LIKE_FIRST},
    [OP_DIV] = {build_binary, REALS, REALS},
    [OP_SOFTMAX] = {build_softmax, REALS, REALS},
    [OP_LAYER_NORM] = {build_norm, REALS, REALS},
    [OP_RMS_NORM] = {build_norm, REALS, REALS},
    [OP_EMBEDDING] = {build_embedding, REALS, NUMBERS},
    [OP_ATTENTION] = {build_attention, REALS, NUMBERS},
    [OP_RESHAPE] = {build_copy, EVERY, AS_FIRST},
    [OP_RESHARD] = {build_copy, EVERY, AS_FIRST},
    [OP_DIST_RESHAPE] = {build_copy, EVERY, AS_FIRST},
    [OP_TRANSPOSE] = {build_transpose, EVERY, AS_FIRST},
    [OP_SLICE] = {build_slice, EVERY, AS_FIRST},
    [OP_CONCAT] = {build_concat, EVERY, AS_FIRST},
    [OP_SUM] = {build_sum, NUMBERS, NUMBERS},
    [OP_MEAN] = {build_sum, REALS, REALS},
    [OP_CAST] = {build_cast, NUMBERS, NUMBERS},
    [OP_STOP_GRADIENT] = {build_copy, EVERY, AS_FIRST},
    [OP_DROPOUT] = {build_dropout, REALS, REALS},
    [OP_CROSS_ENTROPY] = {build_cross_entropy, REALS, NUMBERS},
    [OP_ROUTE] = {build_route, REALS, NUMBERS},
    [OP_DISPATCH] = {build_dispatch, REALS, NUMBERS},
    [OP_COMBINE] = {build_combine, REALS, NUMBERS},
    [OP_ROUTE_GRAD] = {build_route_grad, REALS, NUMBERS},
    [OP_COMBINE_GRAD_GATES] = {build_combine_grad_gates, REALS, NUMBERS},

    [OP_BROADCAST] = {build_broadcast, EVERY, AS_FIRST},
    [OP_SUM_TO] = {build_sum_to, REALS, REALS},
    [OP_PAD] = {build_pad, EVERY, AS_FIRST},
    [OP_LINEAR_GRAD] = {build_linear_grad, REALS, REALS},
    [OP_LINEAR_GRAD_WEIGHT] = {build_linear_grad_weight, REALS, REALS},
    [OP_SOFTMAX_GRAD] = {build_softmax, REALS, REALS},
    [OP_LAYER_NORM_GRAD] = {build_norm_grad, REALS, REALS},
    [OP_LAYER_NORM_GRAD_WEIGHT] = {build_norm_grad_weight, REALS, REALS},
    [OP_RMS_NORM_GRAD] = {build_norm_grad, REALS, REALS},
    [OP_RMS_NORM_GRAD_WEIGHT] = {build_norm_grad_weight, REALS, REALS},
    [OP_EMBEDDING_GRAD] = {build_embedding_grad, REALS, NUMBERS},
    [OP_ATTENTION_GRAD] = {build_attention_grad, REALS, NUMBERS},
    [OP_CROSS_ENTROPY_GRAD] = {build_loss_grad, REALS, NUMBERS},

    [OP_ROTARY] = {build_rotary, REALS, REALS},
    [OP_SWIGLU_GRAD] = {build_swiglu_grad, REALS, REALS},
    [OP_ATTENTION_GRAD_BIAS] = {build_attention_grad, REALS, NUMBERS},
    [OP_CLASS_TERMS] = {build_class_terms, REALS, NUMBERS},
    [OP_CLASS_TERMS_GRAD] = {build_loss_grad, REALS, NUMBERS},
    [OP_ROUND_ONCE] = {build_cast, REALS, REALS},
    [OP_TALLY] = {build_tally, REALS, NUMBERS | F64},
    [OP_SQUARE_SUM] = {build_square_sum, F32, F64},
    [OP_GRADIENT_SCALE] = {build_gradient_scale, F64, F32 | F64},
    [OP_LEARNING_RATE] = {build_learning_rate, F64, AS_FIRST},
    [OP_SGD] = {build_sgd, F32, F32 | F64},
    [OP_ADAMW] = {build_adamw, F32, F32 | F64},
    [OP_ASSIGN] = {build_assign, EVERY, AS_FIRST},
};

bool cuda_supports(const module *m, const op *o) {
  if (!ops[o->kind].build) return is_portable(m, o);
  const op_builder operands = {.m = m, .o = o};
  int first = 1 << operand_type(&operands, 0)->dtype;
  int others = ops[o->kind].others;
  if (others == LIKE_FIRST || others == AS_FIRST)
    others = others == LIKE_FIRST && first & REALS ? REALS : first;
  for (int i = 1; i < o->arg_count + o->result_count; i++)
    if (!(others & 1 << operand_type(&operands, i)->dtype)) return false;
  return ops[o->kind].first & first;
}

kernel cuda_prepare(cuda_device *d, const module *m, const op *o) {
  if (!cuda_supports(m, o))
    fail_at(d->base.arena->context, op_location(m, o),
            "the cuda device has no kernel for %s with these types", describe_op(d->base.arena, m, o));
  return build_launches(d, m, o, ops[o->kind].build ? ops[o->kind].build : build_portable);
}
