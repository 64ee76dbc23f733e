/* Runs one rank's job list, step after step. Kernels and addresses are resolved once, at load. */
#ifndef RUNTIME_INTERPRETER_INTERPRETER_H
#define RUNTIME_INTERPRETER_INTERPRETER_H

#include "ir/plan/plan.h"
#include "runtime/comm/group.h"
#include "runtime/device/device.h"

typedef struct interpreter interpreter;

/* A parameter, state, input or output of one rank. Each is listed once, in order of first appearance. */
typedef struct rank_tensor {
  const char *name;
  const type *type;
  const module *module; /* the sub-program that declares it */
  const op *op;         /* its `param`, `state`, `input` or `output` there */
  void *buffer;         /* on the device, for a parameter or state; zero until it is loaded */
  bool is_copy;         /* a tied parameter that another rank updates, and this one is assigned */
} rank_tensor;

typedef struct rank_tensors {
  rank_tensor *items;
  int count;
} rank_tensors;

/* In seconds of CLOCK_MONOTONIC. `waited` is the part of the job that was spent waiting for messages. */
typedef struct job_times {
  double start, end, waited;
} job_times;

/* Hooks run on the rank's thread, and may fail through its context. `index` counts in interpreter_inputs or
 * interpreter_outputs, `micro_batch` within this replica's step, and `host` holds the tensor's bytes. */
typedef struct interpreter_hooks {
  void (*fill_input)(void *user, int index, int64_t step, int micro_batch, void *host);
  void (*take_output)(void *user, int index, int64_t step, int micro_batch, const void *host); /* or NULL */
  /* May be NULL. When it is set, the device is synchronized after each job. */
  void (*job_done)(void *user, int64_t step, job done, job_times times);
  void *user;
} interpreter_hooks;

typedef struct interpreter_options {
  const ps_plan *plan; /* verified */
  const rank_plan *rank;
  device *device;  /* open, and not yet started: loading prepares its kernels and starts it */
  ps_group *group; /* all of the plan's processes, in order; may be NULL where the rank has no messages */
  uint64_t seed;
  int64_t first_micro_batch; /* this replica's first, among those of all replicas in a step */
  interpreter_hooks hooks;
  /* Or NULL. Its parameters and states serve as this one's, where their names and types are the same. */
  const interpreter *lender;
  rank_tensors lent; /* likewise, where there is no lender */
} interpreter_options;

typedef struct step_result {
  bool has_loss; /* false in a forward-only plan */
  double loss;   /* the same on every rank */
} step_result;

/* Fails, naming all of them at once, if the plan has ops that this device cannot run. Also fails for a plan
 * with no programs, with ranks missing or with unknown sizes. */
void interpreter_check(arena *a, const ps_plan *plan, const device_table *table);

/* Every rank of the group loads together. `a` is the arena that the device was opened in, or one below it. */
interpreter *interpreter_load(arena *a, const interpreter_options *options);

rank_tensors interpreter_parameters(const interpreter *it);
rank_tensors interpreter_states(const interpreter *it);
rank_tensors interpreter_inputs(const interpreter *it);
rank_tensors interpreter_outputs(const interpreter *it);

/* Runs all jobs once, and returns with nothing in flight. `step` counts from 1. A loss that is not finite
 * fails, naming the step. It allocates nothing. */
step_result interpreter_step(interpreter *it, int64_t step);

#endif
