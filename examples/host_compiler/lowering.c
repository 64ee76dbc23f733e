#include "lowering.h"

#include <pipesplit/host.h>
#include <stdio.h>

static const char *const op_names[] = {
    [INPUT] = "input", [WEIGHT] = "param",          [DENSE] = "toy.dense",
    [ADD] = "toy.add", [SOFTSIGN] = "toy.softsign", [SQUARED_ERROR] = "toy.squared_error"};

/* Each node has one result, so value i is node i's. */
static ps_status lower_node(ps_module *module, node *n) {
  const char *name = n->name;
  const int64_t shape[] = {1, n->size};
  ps_attribute cost = {.key = PS_HINT_FORWARD, .kind = PS_ATTRIBUTE_FLOAT, .real = n->kind == DENSE ? 8 : 1};
  ps_op op = {.size = sizeof op,
              .name = op_names[n->kind],
              .args = n->args,
              .arg_count = (size_t)n->arg_count,
              .result_count = 1,
              .result_names = &name,
              .result_types = &(ps_type){PS_F32, 2, shape},
              .attributes = &cost,
              .attribute_count = n->arg_count ? 1 : 0,
              .handle = n};
  return ps_module_add_op(module, &op, NULL);
}

ps_status lower(ps_context *context, graph *g, float rate, ps_module **module) {
  ps_status status = ps_module_create(context, "toy", module);
  for (int i = 0; status == PS_OK && i < g->count; i++) status = lower_node(*module, &g->nodes[i]);
  const ps_attribute optimizer[] = {{.key = "optimizer", .kind = PS_ATTRIBUTE_STRING, .string = "sgd"},
                                    {.key = "lr", .kind = PS_ATTRIBUTE_FLOAT, .real = rate}};
  ps_op last = {.size = sizeof last,
                .name = rate > 0 ? "minimize" : "output",
                .args = &(ps_value){g->count - 1},
                .arg_count = 1,
                .attributes = optimizer,
                .attribute_count = rate > 0 ? 2 : 0};
  return status == PS_OK ? ps_module_add_op(*module, &last, NULL) : status;
}

static const char *run_forward(void *user, const ps_kernel_call *call) {
  (void)user;
  const node *n = call->op->handle;
  node_forward(n, call->args[0], call->args[n->arg_count - 1], call->results[0]);
  return NULL;
}

/* OP_grad takes the op's arguments, its result and that result's gradient, and gives each argument's. */
static const char *run_backward(void *user, const ps_kernel_call *call) {
  (void)user;
  const node *n = call->op->handle;
  int last = n->arg_count - 1;
  node_backward(n, call->args[0], call->args[last], call->args[last + 2], call->results[0],
                call->results[last]);
  return NULL;
}

ps_status register_kernels(ps_context *context) {
  ps_status status = PS_OK;
  for (node_kind kind = DENSE; status == PS_OK && kind <= SQUARED_ERROR; kind++) {
    char gradient[64];
    snprintf(gradient, sizeof gradient, "%s_grad", op_names[kind]);
    ps_kernel_definition forward = {.size = sizeof forward, .op = op_names[kind], .run = run_forward};
    ps_kernel_definition backward = {.size = sizeof backward, .op = gradient, .run = run_backward};
    status = ps_context_register_kernel(context, &forward);
    if (status == PS_OK) status = ps_context_register_kernel(context, &backward);
  }
  return status;
}
