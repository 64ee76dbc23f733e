/* Which ops the CUDA device runs, and the function that builds the launches of each. */
#ifndef RUNTIME_CUDA_OPS_H
#define RUNTIME_CUDA_OPS_H

#include "runtime/cuda/kernels/elementwise.h"
#include "runtime/cuda/launches.h"
#include "runtime/device/scalars.h"

bool cuda_supports(const module *m, const op *o);
kernel cuda_prepare(cuda_device *d, const module *m, const op *o);

/* ops_elementwise.c */
void build_binary(op_builder *b);
void build_cast(op_builder *b);
void build_swiglu_grad(op_builder *b);
void build_rotary(op_builder *b);
cuda_launch *add_binary(op_builder *b, binary_settings binary);
/* Between f32 and bf16, from that operand to buffer 1. */
cuda_launch *add_conversion(op_builder *b, int operand);
void build_dropout(op_builder *b);

/* ops_portable.c */
void build_portable(op_builder *b);

/* ops_movement.c */
void build_constant(op_builder *b);
void build_copy(op_builder *b);
void build_assign(op_builder *b);
void build_broadcast(op_builder *b);
void build_transpose(op_builder *b);
void build_slice(op_builder *b);
void build_pad(op_builder *b);
void build_concat(op_builder *b);

/* ops_products.c */
void build_linear(op_builder *b);
void build_linear_grad(op_builder *b);
void build_linear_grad_weight(op_builder *b);
void build_matmul(op_builder *b);

/* ops_sums.c */
void build_sum(op_builder *b);
void build_sum_to(op_builder *b);
void build_square_sum(op_builder *b);
/* dw of a norm, from the row_moments that open the workspace. */
void add_normalized_sum(op_builder *b, int64_t moments_bytes);

/* ops_layers.c */
void build_softmax(op_builder *b);
void build_norm(op_builder *b);
void build_norm_grad(op_builder *b);
void build_norm_grad_weight(op_builder *b);
void build_embedding(op_builder *b);
void build_embedding_grad(op_builder *b);
void build_attention(op_builder *b);
void build_attention_grad(op_builder *b);
void build_cross_entropy(op_builder *b);
void build_class_terms(op_builder *b);
void build_loss_grad(op_builder *b);

/* ops_experts.c */
void build_route(op_builder *b);
void build_dispatch(op_builder *b);
void build_combine(op_builder *b);
void build_route_grad(op_builder *b);
void build_combine_grad_gates(op_builder *b);

/* ops_training.c */
void build_tally(op_builder *b);
void build_gradient_scale(op_builder *b);
void build_learning_rate(op_builder *b);
void build_sgd(op_builder *b);
void build_adamw(op_builder *b);
bool join_updates(kernel earlier, kernel later);

#endif
