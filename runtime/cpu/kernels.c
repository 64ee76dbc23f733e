#include "runtime/cpu/kernels.h"

#include "runtime/device/descriptor.h"

/* What a kernel asks of element types, beyond what the op's shape rule has checked. */
typedef enum type_rule {
  FIRST_IS_REAL, /* the first argument; the shape rule ties the other floats to it */
  ALL_REAL,      /* f32 or bf16 */
  ONLY_F32,      /* the first argument */
  COMPUTABLE,    /* all are f32, bf16, bool or integers */
  SAME_COMPUTABLE,
  SAME, /* it only moves elements */
  ANY,
} type_rule;

static const struct {
  prepare_function *prepare;
  type_rule types;
} kernels[OP_KIND_COUNT] = {
    [OP_CONSTANT] = {cpu_constant, COMPUTABLE},
    [OP_LINEAR] = {cpu_linear, ALL_REAL},
    [OP_MATMUL] = {cpu_matmul, ALL_REAL},
    [OP_ADD] = {cpu_binary, SAME_COMPUTABLE},
    [OP_SUB] = {cpu_binary, SAME_COMPUTABLE},
    [OP_MUL] = {cpu_binary, SAME_COMPUTABLE},
    [OP_DIV] = {cpu_binary, ALL_REAL},
    [OP_SCALE] = {cpu_scale, ALL_REAL},
    [OP_RELU] = {cpu_activation, ALL_REAL},
    [OP_SILU] = {cpu_activation, ALL_REAL},
    [OP_TANH] = {cpu_activation, ALL_REAL},
    [OP_GELU] = {cpu_activation, ALL_REAL},
    [OP_SOFTMAX] = {cpu_softmax, ALL_REAL},
    [OP_LAYER_NORM] = {cpu_norm, ALL_REAL},
    [OP_RMS_NORM] = {cpu_norm, ALL_REAL},
    [OP_EMBEDDING] = {cpu_embedding, FIRST_IS_REAL},
    [OP_ATTENTION] = {cpu_attention, FIRST_IS_REAL},
    [OP_RESHAPE] = {cpu_copy, SAME},
    [OP_RESHARD] = {cpu_copy, SAME},
    [OP_DIST_RESHAPE] = {cpu_copy, SAME},
    [OP_TRANSPOSE] = {cpu_transpose, SAME},
    [OP_SLICE] = {cpu_slice, SAME},
    [OP_CONCAT] = {cpu_concat, SAME},
    [OP_SUM] = {cpu_sum, COMPUTABLE},
    [OP_MEAN] = {cpu_sum, ALL_REAL},
    [OP_CAST] = {cpu_cast, COMPUTABLE},
    [OP_STOP_GRADIENT] = {cpu_copy, SAME},
    [OP_DROPOUT] = {cpu_dropout, ALL_REAL},
    [OP_CROSS_ENTROPY] = {cpu_cross_entropy, FIRST_IS_REAL},
    [OP_ROUTE] = {cpu_route, FIRST_IS_REAL},
    [OP_DISPATCH] = {cpu_by_slots, FIRST_IS_REAL},
    [OP_COMBINE] = {cpu_by_slots, FIRST_IS_REAL},
    [OP_ROUTE_GRAD] = {cpu_by_slots, FIRST_IS_REAL},
    [OP_COMBINE_GRAD_GATES] = {cpu_by_slots, FIRST_IS_REAL},

    [OP_BROADCAST] = {cpu_broadcast, SAME},
    [OP_SUM_TO] = {cpu_sum, ALL_REAL},
    [OP_PAD] = {cpu_pad, SAME},
    [OP_LINEAR_GRAD] = {cpu_linear_grad, ALL_REAL},
    [OP_LINEAR_GRAD_WEIGHT] = {cpu_linear_grad_weight, ALL_REAL},
    [OP_RELU_GRAD] = {cpu_activation, ALL_REAL},
    [OP_SILU_GRAD] = {cpu_activation, ALL_REAL},
    [OP_TANH_GRAD] = {cpu_activation, ALL_REAL},
    [OP_GELU_GRAD] = {cpu_activation, ALL_REAL},
    [OP_SOFTMAX_GRAD] = {cpu_softmax, ALL_REAL},
    [OP_LAYER_NORM_GRAD] = {cpu_norm_grad, ALL_REAL},
    [OP_LAYER_NORM_GRAD_WEIGHT] = {cpu_norm_grad_weight, ALL_REAL},
    [OP_RMS_NORM_GRAD] = {cpu_norm_grad, ALL_REAL},
    [OP_RMS_NORM_GRAD_WEIGHT] = {cpu_norm_grad_weight, ALL_REAL},
    [OP_EMBEDDING_GRAD] = {cpu_embedding_grad, FIRST_IS_REAL},
    [OP_ATTENTION_GRAD] = {cpu_attention, FIRST_IS_REAL},
    [OP_CROSS_ENTROPY_GRAD] = {cpu_loss_grad, FIRST_IS_REAL},

    [OP_ROTARY] = {cpu_rotary, ALL_REAL},
    [OP_SWIGLU] = {cpu_activation, ALL_REAL},
    [OP_SWIGLU_GRAD] = {cpu_swiglu_grad, ALL_REAL},
    [OP_ATTENTION_GRAD_BIAS] = {cpu_attention, FIRST_IS_REAL},
    [OP_CLASS_TERMS] = {cpu_class_terms, FIRST_IS_REAL},
    [OP_CLASS_TERMS_GRAD] = {cpu_loss_grad, FIRST_IS_REAL},
    [OP_ROUND_ONCE] = {cpu_cast, ALL_REAL},
    [OP_TALLY] = {cpu_tally, FIRST_IS_REAL},
    [OP_SQUARE_SUM] = {cpu_square_sum, ONLY_F32},
    [OP_GRADIENT_SCALE] = {cpu_gradient_scale, ANY},
    [OP_LEARNING_RATE] = {cpu_learning_rate, ANY},
    [OP_SGD] = {cpu_sgd, ONLY_F32},
    [OP_ADAMW] = {cpu_adamw, ONLY_F32},
    [OP_ASSIGN] = {cpu_copy, SAME},
};

/* Counts the op's arguments, then its results. */
static dtype element_of(const module *m, const op *o, int i) {
  return (i < o->arg_count ? arg_type(m, o, i) : result_type(m, o, i - o->arg_count))->dtype;
}

static bool obeys(type_rule rule, dtype first, dtype element) {
  bool computable = is_computed_real(element) || element <= DTYPE_I64;
  switch (rule) {
    case FIRST_IS_REAL: return is_computed_real(first) && (computable || element == DTYPE_F64);
    case ALL_REAL: return is_computed_real(element);
    case ONLY_F32: return first == DTYPE_F32;
    case COMPUTABLE: return computable;
    case SAME_COMPUTABLE:
      return computable && (element == first || (is_computed_real(first) && is_computed_real(element)));
    case SAME: return element == first && element != DTYPE_OTHER;
    case ANY: break;
  }
  return true;
}

bool cpu_supports(const module *m, const op *o) {
  if (!kernels[o->kind].prepare) return is_portable(m, o);
  for (int i = 0; i < o->arg_count + o->result_count; i++)
    if (!obeys(kernels[o->kind].types, element_of(m, o, 0), element_of(m, o, i))) return false;
  return true;
}

static bool do_nothing(__attribute__((unused)) const void *settings,
                       __attribute__((unused)) const kernel_call *call) {
  return true;
}

static bool writes_nothing(const module *m, const op *o) {
  if (!o->result_count) return type_count(op_accumulates(o) ? written_type(m, o) : arg_type(m, o, 0)) == 0;
  for (int i = 0; i < o->result_count; i++)
    if (type_count(result_type(m, o, i))) return false;
  return true;
}

typedef struct mixed_kernel {
  kernel inner;
  unsigned halves;
} mixed_kernel;

static bool run_mixed(const void *settings, const kernel_call *call) {
  const mixed_kernel *k = settings;
  kernel_call typed = *call;
  typed.halves = k->halves;
  return k->inner.run(k->inner.settings, &typed);
}

/* So each prepare_function may count on something to write, though not on anything to read. */
kernel cpu_prepare(device *d, const module *m, const op *o) {
  if (!cpu_supports(m, o))
    fail_at(d->arena->context, op_location(m, o), "the cpu device has no kernel for %s with these types",
            describe_op(d->arena, m, o));
  if (writes_nothing(m, o)) return (kernel){do_nothing, NULL};
  mixed_kernel k = {(kernels[o->kind].prepare ? kernels[o->kind].prepare : cpu_portable)(cpu_of(d), m, o),
                    find_halves(m, o)};
  return k.halves ? cpu_kernel(cpu_of(d), run_mixed, &k, sizeof k) : k.inner;
}
