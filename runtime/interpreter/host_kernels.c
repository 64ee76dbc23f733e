#include "runtime/interpreter/host_kernels.h"

#include <stdio.h>
#include <string.h>

#include "ir/api/public_view.h"
#include "ir/base/registry.h"
#include "pipesplit/host.h"

typedef struct kernel_name {
  char text[2 * MAX_NAME];
} kernel_name;

static kernel_name name_kernel(const char *op_name, const char *device_name) {
  kernel_name name;
  snprintf(name.text, sizeof name.text, "%.1100s on %.100s", op_name, device_name);
  return name;
}

static void register_kernel(ps_context *context, const ps_kernel_definition *given) {
  ps_kernel_definition d;
  read_options(context, &d, sizeof d, given);
  if (!d.op || !strchr(d.op, '.') || !d.run)
    fail(context, PS_ERROR_USAGE, "a kernel needs a `run` function, and the name of an op with a dot in it");
  if (!d.device) d.device = "cpu";
  if (strcmp(d.device, "cpu") != 0 && strcmp(d.device, "cuda") != 0)
    fail(context, PS_ERROR_USAGE, "there is no device '%.100s'; choose cpu or cuda", d.device);
  kernel_name name = name_kernel(d.op, d.device);
  registry_add(context, ENTRY_KERNEL, name.text, false, &d, sizeof d);
}

ps_status ps_context_register_kernel(ps_context *context, const ps_kernel_definition *definition) {
  trap t;
  if (TRAP(context, &t)) register_kernel(context, definition);
  return trap_close(&t);
}

static const ps_kernel_definition *find_kernel(const device_table *table, const module *m, const op *o) {
  kernel_name name = name_kernel(o->name, table->name);
  return registry_find(module_context(m), ENTRY_KERNEL, name.text);
}

bool host_supports(const device_table *table, const module *m, const op *o) {
  return o->kind == OP_OPAQUE && find_kernel(table, m, o);
}

typedef struct host_kernel {
  const ps_kernel_definition *definition;
  const ps_op *op;
  const ps_type *arg_types;
} host_kernel;

static bool run_host_kernel(const void *settings, const kernel_call *call) {
  const host_kernel *k = settings;
  ps_kernel_call outer = {.op = k->op,
                          .arg_types = k->arg_types,
                          .args = call->data,
                          .results = call->data + k->op->arg_count,
                          .step = call->step,
                          .micro_batch = call->micro_batch,
                          .seed = call->seed,
                          .stream = call->device->stream};
  const char *failure = k->definition->run(k->definition->user, &outer);
  if (failure) snprintf(call->device->failure, sizeof call->device->failure, "%s", failure);
  return !failure;
}

kernel host_prepare(device *d, const module *m, const op *o) {
  ps_type *arg_types = arena_alloc(d->arena, (size_t)o->arg_count, sizeof *arg_types);
  for (int i = 0; i < o->arg_count; i++) arg_types[i] = view_type(arg_type(m, o, i));
  host_kernel k = {find_kernel(d->table, m, o), view_op(d->arena, m, o), arg_types};
  return (kernel){run_host_kernel, arena_copy(d->arena, &k, 1, sizeof k)};
}
