#include <string.h>

#include "runtime/cuda/kernels/movement.h"
#include "runtime/cuda/kernels/training.h"
#include "runtime/cuda/ops.h"
#include "runtime/device/learning_rate.h"

void build_tally(op_builder *b) {
  tally_settings tally = {operand_type(b, 0)->dtype, operand_type(b, 1)->dtype};
  ADD_KERNEL(b, tally_kernel, thread_each(1), tally);
}

void build_gradient_scale(op_builder *b) {
  const attr *order = op_attr(b->o, "order");
  gradient_scale_settings scale = {.clips = order != NULL, .clip_norm = op_float(b->o, "clip_norm")};
  scale.squares = order ? order->count : 0;
  cuda_launch *launch = ADD_KERNEL(b, gradient_scale_kernel, thread_each(1), scale);
  if (!order) return;
  int64_t *positions = arena_alloc(b->arena, (size_t)order->count, sizeof *positions);
  for (int i = 0; i < order->count; i++) positions[i] = order->items[i].integer;
  launch->table = cuda_constant(b->device, positions, (size_t)order->count * sizeof *positions);
}

static void set_rate(void *settings, const void *schedule, const kernel_call *call) {
  double rate = rate_at(schedule, call->step);
  memcpy(&((fill_settings *)settings)->bits, &rate, sizeof rate);
}

void build_learning_rate(op_builder *b) {
  rate_schedule schedule = rate_schedule_of(b->o);
  cuda_launch *launch = add_fill(b, 0);
  launch->adjust = set_rate;
  launch->rule = arena_copy(b->arena, &schedule, 1, sizeof schedule);
}

void build_sgd(op_builder *b) {
  sgd_settings sgd = {.count = type_count(operand_type(b, 0)),
                      .momentum = (float)op_float(b->o, "momentum"),
                      .weight_decay = (float)op_float(b->o, "weight_decay"),
                      .has_velocity = b->o->arg_count == 5};
  ADD_KERNEL(b, sgd_kernel, thread_each(sgd.count), sgd);
}

static void aim_updates(void *settings, const void *rule, const kernel_call *call) {
  (void)rule;
  adamw_settings *adamw = settings;
  adamw->mean_correction = 1 - pow(adamw->beta1, (double)call->step);
  adamw->root_variance_correction = sqrt(1 - pow(adamw->beta2, (double)call->step));
  void *const *data = call->data;
  for (adamw_tensor *t = adamw->tensors; t < adamw->tensors + adamw->tensor_count; t++, data += 6)
    *t = (adamw_tensor){data[0], data[1], data[4], data[5], t->count, t->weight_decay};
}

void build_adamw(op_builder *b) {
  adamw_settings adamw = {
      .beta1 = op_float(b->o, "beta1"),
      .beta2 = op_float(b->o, "beta2"),
      .eps = op_float(b->o, "eps"),
      .tensor_count = 1,
      .tensors = {{.count = type_count(operand_type(b, 0)), .weight_decay = op_float(b->o, "weight_decay")}}};
  cuda_launch *launch = ADD_KERNEL(b, adamw_kernel, pack_each(adamw.tensors->count), adamw);
  launch->adjust = aim_updates;
  launch->bytes = 7 * operand_bytes(b, 0); /* all but the gradient are written too */
}

bool join_updates(kernel earlier, kernel later) {
  cuda_launch *first = first_launch(earlier), *second = first_launch(later);
  if (first->adjust != aim_updates || second->adjust != aim_updates) return false;
  adamw_settings *all = first->settings, *added = second->settings;
  if (all->tensor_count == MOST_UPDATES || all->beta1 != added->beta1 || all->beta2 != added->beta2 ||
      all->eps != added->eps)
    return false;
  all->tensors[all->tensor_count++] = added->tensors[0];
  first->bytes += second->bytes;
  if (second->blocks > first->blocks) first->blocks = second->blocks;
  if (second->threads > first->threads) first->threads = second->threads;
  return true;
}
