#include <string.h>

#include "ir/base/name_map.h"
#include "runtime/cuda/kernels/elementwise.h"
#include "runtime/cuda/ops.h"

void build_binary(op_builder *b) {
  static const binary_function functions[] = {
      [OP_ADD] = BINARY_ADD, [OP_SUB] = BINARY_SUB, [OP_MUL] = BINARY_MUL, [OP_DIV] = BINARY_DIV};
  const type *y = output_type(b);
  binary_settings binary = {.function = functions[b->o->kind],
                            .kind = element_of(y),
                            .operands = broadcast_walk(operand_type(b, 0), operand_type(b, 1), y)};
  ADD_KERNEL(b, binary_kernel, thread_each(binary.operands.count), binary);
}

void build_cast(op_builder *b) {
  const type *x = operand_type(b, 0);
  cast_settings cast = {.from = element_of(x), .to = element_of(output_type(b)), .count = type_count(x)};
  ADD_KERNEL(b, cast_kernel, thread_each(cast.count), cast);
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
  ADD_KERNEL(b, dropout_kernel, thread_each((dropout.count + 3) / 4), dropout)->adjust = choose_stream;
}
