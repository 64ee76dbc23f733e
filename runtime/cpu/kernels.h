/* The CPU's kernels, by the file that holds them. kernels.c says which op takes which. */
#ifndef RUNTIME_CPU_KERNELS_H
#define RUNTIME_CPU_KERNELS_H

#include "runtime/cpu/device.h"

bool cpu_supports(const module *m, const op *o);
kernel cpu_prepare(device *d, const module *m, const op *o);

typedef kernel prepare_function(cpu_device *d, const module *m, const op *o);

/* elementwise.c */
prepare_function cpu_constant, cpu_binary, cpu_scale, cpu_activation, cpu_swiglu_grad, cpu_cast, cpu_dropout;
/* portable.c */
prepare_function cpu_portable;
/* movement.c */
prepare_function cpu_copy, cpu_transpose, cpu_broadcast, cpu_slice, cpu_pad, cpu_concat;
/* reductions.c */
prepare_function cpu_sum, cpu_square_sum;
/* products.c */
prepare_function cpu_linear, cpu_linear_grad, cpu_linear_grad_weight, cpu_matmul;
/* layers.c */
prepare_function cpu_softmax, cpu_norm, cpu_norm_grad, cpu_norm_grad_weight;
/* attention.c */
prepare_function cpu_attention, cpu_rotary;
/* lookups.c */
prepare_function cpu_embedding, cpu_embedding_grad, cpu_cross_entropy, cpu_class_terms, cpu_loss_grad;
/* experts.c */
prepare_function cpu_route, cpu_by_slots;
/* training.c */
prepare_function cpu_tally, cpu_gradient_scale, cpu_learning_rate, cpu_sgd, cpu_adamw;

#endif
