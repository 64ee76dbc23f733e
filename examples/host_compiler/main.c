/* A toy compiler pipelines its own graph through pipesplit's API, in two ways, and checks each against its
 * own unsplit result:
 *   1. It trains on pipesplit's runtime, which calls the toy's kernels.
 *   2. It runs forward on its own buffers, with one callback for each job.
 *
 *   host_compiler [SCHEDULE] */
#include <pipesplit/host.h>
#include <pipesplit/passes.h>
#include <pipesplit/run.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lowering.h"

enum { RANKS = 2, MICRO_BATCHES = 4, STEPS = 5, SAMPLES = STEPS * MICRO_BATCHES };
/* A power of two, so that no rounding depends on how an update is arranged. */
static const float RATE = 1.0F / 64;

typedef struct host {
  graph graph;
  values unsplit;
  values on_rank[RANKS][MICRO_BATCHES];
  int matched, differed;
} host;

static void compare(host *h, bool same) { ++*(same ? &h->matched : &h->differed); }

static bool same_floats(const float *a, const float *b, int count) {
  while (count && a[count - 1] == b[count - 1]) count--;
  return !count;
}

static bool check_loss(void *user, const ps_run_step *step) {
  host *h = user;
  double loss = descend(&h->graph, (int)(step->step - 1) * MICRO_BATCHES, MICRO_BATCHES, RATE, &h->unsplit);
  printf("step %d: loss %.9g, unsplit %.9g\n", (int)step->step, step->loss, loss);
  compare(h, loss == step->loss);
  return true;
}

static bool check_weight(void *user, const ps_named_tensor *weight) {
  host *h = user;
  for (const node *n = h->graph.nodes; n < h->graph.nodes + h->graph.count; n++)
    if (strcmp(n->name, weight->name) == 0)
      compare(h, same_floats(weight->data, h->unsplit.of[n->index], n->size));
  return true;
}

static ps_status train(host *h, ps_plan *plan) {
  static const int64_t weight_shape[] = {1, MAX_SIZE}, data_shape[] = {SAMPLES, WIDTH};
  float rows[2][SAMPLES][WIDTH];
  values start, sample;
  ps_named_tensor weights[BLOCKS], data[2];
  size_t weight_count = 0, data_count = 0;
  fill_weights(&h->graph, &start);
  fill_weights(&h->graph, &h->unsplit);
  for (const node *n = h->graph.nodes; n < h->graph.nodes + h->graph.count; n++) {
    if (n->kind == WEIGHT)
      weights[weight_count++] = (ps_named_tensor){n->name, PS_F32, 2, weight_shape, start.of[n->index]};
    if (n->kind != INPUT) continue;
    for (int i = 0; i < SAMPLES; i++) {
      fill_inputs(&h->graph, i, &sample);
      memcpy(rows[data_count][i], sample.of[n->index], sizeof rows[0][0]);
    }
    data[data_count] = (ps_named_tensor){n->name, PS_F32, 2, data_shape, rows[data_count]};
    data_count++;
  }
  return ps_run(plan, &(ps_run_options){.size = sizeof(ps_run_options),
                                        .steps = STEPS,
                                        .weight_tensors = weights,
                                        .weight_count = weight_count,
                                        .data_tensors = data,
                                        .data_count = data_count,
                                        .on_step = check_loss,
                                        .on_parameter = check_weight,
                                        .user = h});
}

/* A message's handle is that of the op whose result it carries. */
static ps_status exchange(const ps_job_call *call, const ps_op *op, values *v) {
  const node *n = op->handle;
  bool sends = strcmp(op->name, "send") == 0;
  int64_t stage = ps_attribute_find(op->attributes, op->attribute_count, sends ? "to" : "from")->integer;
  int peer = call->plan->stage_ranks[stage];
  return sends ? ps_group_send(call->group, v->of[n->index], n->size, PS_F32, peer, NULL)
               : ps_group_recv(call->group, v->of[n->index], n->size, PS_F32, peer, NULL);
}

/* The toy keeps a buffer for each node and micro-batch, so it has no use for `take` and `keep`. */
static ps_status run_job(void *user, const ps_job_call *call) {
  host *h = user;
  values *v = &h->on_rank[call->rank->rank][call->job->micro_batch];
  ps_status status = PS_OK;
  for (size_t i = 0; status == PS_OK && i < call->job->program->op_count; i++) {
    const ps_op *op = call->job->program->ops[i];
    if (strncmp(op->name, "toy.", 4) == 0) evaluate_node(op->handle, v);
    if (strcmp(op->name, "send") == 0 || strcmp(op->name, "recv") == 0) status = exchange(call, op, v);
  }
  return status;
}

static ps_status run_forward(host *h, ps_plan *plan) {
  for (int rank = 0; rank < RANKS; rank++) {
    for (int i = 0; i < MICRO_BATCHES; i++) {
      fill_weights(&h->graph, &h->on_rank[rank][i]);
      fill_inputs(&h->graph, i, &h->on_rank[rank][i]);
    }
  }
  const ps_plan_view *view;
  ps_status status = ps_plan_walk(plan, &view);
  if (status == PS_OK)
    status = ps_run_jobs(
        plan, &(ps_job_run_options){.size = sizeof(ps_job_run_options), .run = run_job, .user = h});
  fill_weights(&h->graph, &h->unsplit);
  for (int i = 0; status == PS_OK && i < MICRO_BATCHES; i++) {
    const values *last = &h->on_rank[view->stage_ranks[view->stages - 1]][i];
    compare(h, last->of[h->graph.count - 1][0] == evaluate(&h->graph, i, &h->unsplit));
  }
  return status;
}

static ps_status pipeline(ps_context *context, host *h, const char *schedule, bool trains) {
  const ps_attribute attributes[] = {
      {.key = "pp_degree", .integer = RANKS},
      {.key = "num_micro_batches", .integer = MICRO_BATCHES},
      {.key = "schedule_mode", .kind = PS_ATTRIBUTE_STRING, .string = schedule}};
  ps_module *module = NULL;
  ps_plan *plan = NULL;
  ps_status status = lower(context, &h->graph, trains ? RATE : 0, &module);
  if (status == PS_OK) status = ps_plan_build(module, NULL, attributes, 3, &plan);
  if (status == PS_OK) status = trains ? train(h, plan) : run_forward(h, plan);
  ps_plan_destroy(plan);
  ps_module_destroy(module);
  return status;
}

int main(int argc, char **argv) {
  static host h;
  const char *schedule = argc > 1 ? argv[1] : "1F1B";
  ps_context *context = ps_context_create(NULL);
  if (!context) return EXIT_FAILURE;
  graph_build(&h.graph);
  ps_status status = register_kernels(context);
  if (status == PS_OK) status = pipeline(context, &h, schedule, true);
  if (status == PS_OK) status = pipeline(context, &h, schedule, false);
  if (status != PS_OK) fprintf(stderr, "error: %s\n", ps_context_error(context));
  ps_context_destroy(context);
  printf("%d losses, weights and outputs equal the unsplit ones; %d differ\n", h.matched, h.differed);
  return status == PS_OK && !h.differed ? EXIT_SUCCESS : EXIT_FAILURE;
}
