#include "tests/support/host_support.h"

#include <string.h>

ps_status add_chain(ps_module *module, char handles[CHAIN_OPS], const ps_attribute *hint) {
  static const ps_attribute optimizer[] = {TEXT_ATTRIBUTE("optimizer", "sgd"), INT_ATTRIBUTE("lr", 1)};
  const ps_type vector = {PS_F32, 1, (const int64_t[]){4}};
  ps_value args[2] = {0, 1};
  ps_op ops[CHAIN_OPS] = {
      {.name = "input", .result_count = 1, .result_types = &vector, .result_names = (const char *[]){"x"}},
      {.name = "param", .result_count = 1, .result_types = &vector, .result_names = (const char *[]){"w"}},
      [6] = {.name = "sum", .arg_count = 1, .result_count = 1},
      [7] = {.name = "minimize", .arg_count = 1, .attributes = optimizer, .attribute_count = 2}};
  for (int i = 2; i < 6; i++)
    ops[i] = (ps_op){.name = "host.layer", .arg_count = 2, .result_count = 1, .result_types = &vector};
  ops[2].attributes = hint;
  ops[2].attribute_count = hint != NULL;
  ps_status status = PS_OK;
  for (int i = 0; status == PS_OK && i < CHAIN_OPS; i++) {
    ops[i].size = sizeof(ps_op);
    ops[i].args = args;
    ops[i].handle = &handles[i];
    status = ps_module_add_op(module, &ops[i], &args[i == 1]);
  }
  return status;
}

ps_status copy_ops(void *user, const ps_module *input, ps_module *output, const ps_attribute *attributes,
                   size_t attribute_count) {
  (void)attributes, (void)attribute_count;
  const ps_op *const *ops;
  size_t count;
  ps_status status = ps_module_ops(input, &ops, &count);
  for (size_t i = 0; status == PS_OK && i < count; i++) {
    ps_op op = *ops[i];
    if (user && strcmp(op.name, "host.layer") == 0) op.name = user;
    status = ps_module_add_op(output, &op, NULL);
  }
  return status;
}

ps_status list_in_phases(void *user, const ps_schedule_shape *shape, ps_job_lists *lists) {
  (void)user;
  static const ps_job_type phases[] = {PS_JOB_FORWARD, PS_JOB_BACKWARD_B, PS_JOB_BACKWARD_W};
  for (int phase = 0; phase < 3; phase++)
    for (int stage = 0; stage < shape->stages; stage++)
      for (int i = 0; i < shape->micro_batches; i++)
        ps_job_lists_add(lists, phases[phase], phase ? shape->stages - 1 - stage : stage, i);
  return PS_OK;
}

static bool append(void *user, const char *bytes, size_t length) {
  text_buffer *buffer = user;
  if (length >= sizeof buffer->bytes - buffer->length) return false;
  memcpy(buffer->bytes + buffer->length, bytes, length);
  buffer->length += length;
  buffer->bytes[buffer->length] = '\0';
  return true;
}

ps_output output_into(text_buffer *buffer) {
  buffer->length = 0;
  buffer->bytes[0] = '\0';
  return (ps_output){.write = append, .user = buffer};
}
