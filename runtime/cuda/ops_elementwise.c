#include <string.h>

#include "ir/base/name_map.h"
#include "runtime/cuda/kernels/elementwise.h"
#include "runtime/cuda/ops.h"

cuda_launch *add_binary(op_builder *b, binary_settings binary) {
  const walk *w = &binary.operands;
  if (is_computed_real(binary.kind) && (w->rank == 1 || w->dims[w->rank - 1] % PACK == 0))
    return ADD_KERNEL(b, binary_packs_kernel, pack_each(w->count), binary);
  return ADD_KERNEL(b, binary_kernel, thread_each(w->count), binary);
}

cuda_launch *add_conversion(op_builder *b, int operand) {
  count_settings s = {type_count(operand_type(b, operand))};
  cuda_launch *launch = ADD_KERNEL(b, convert_kernel, pack_each(s.count), s);
  launch->operands[0] = operand;
  return launch;
}

void build_binary(op_builder *b) {
  static const binary_function functions[] = {
      [OP_ADD] = BINARY_ADD, [OP_SUB] = BINARY_SUB, [OP_MUL] = BINARY_MUL, [OP_DIV] = BINARY_DIV};
  const type *y = output_type(b);
  binary_settings binary = {.function = functions[b->o->kind],
                            .kind = y->dtype,
                            .operands = broadcast_walk(operand_type(b, 0), operand_type(b, 1), y)};
  add_binary(b, binary);
}

void build_cast(op_builder *b) {
  const type *x = operand_type(b, 0);
  cast_settings cast = {.from = x->dtype, .to = output_type(b)->dtype, .count = type_count(x)};
  if (is_computed_real(cast.from) && is_computed_real(cast.to))
    add_conversion(b, 0)->only_overwrites = true;
  else
    ADD_KERNEL(b, cast_kernel, thread_each(cast.count), cast);
}

void build_swiglu_grad(op_builder *b) {
  count_settings s = {type_count(output_type(b))};
  ADD_KERNEL(b, swiglu_grad_kernel, pack_each(s.count), s);
}

void build_rotary(op_builder *b) {
  const type *x = operand_type(b, 0), *table = operand_type(b, 1);
  rotary_settings s = {.rows = type_extent(x, 0, 2),
                       .table_rows = type_extent(table, 0, table->rank - 1),
                       .heads = op_int(b->o, "heads"),
                       .turned = table->dims[table->rank - 1],
                       .transposed = op_bool(b->o, "transposed")};
  s.depth = x->dims[2] / s.heads;
  s.packs = ((2 * s.depth > 3 * s.turned ? s.depth - s.turned : s.turned / 2) + PACK - 1) / PACK;
  ADD_KERNEL(b, rotary_kernel, thread_each(s.rows * s.heads * s.packs), s);
}

static void choose_stream(void *settings, const void *rule, const kernel_call *call) {
  (void)rule;
  dropout_settings *dropout = settings;
  dropout->stream = random_stream_of(call->seed, call->step, call->micro_batch, dropout->stream.name);
}

void build_dropout(op_builder *b) {
  const char *key = op_string(b->o, "key");
  if (!key) key = b->m->values[b->o->first_result].name;
  dropout_settings dropout = {.count = type_count(output_type(b)),
                              .rule = dropout_rule_of(op_float(b->o, "p")),
                              .stream.name = name_hash(key, strlen(key))};
  ADD_KERNEL(b, dropout_kernel, pack_each(dropout.count), dropout)->adjust = choose_stream;
}
