/* Running a plan with the host's own code: a kernel for each opaque op, or one callback for every job.
 * See docs/embedding.md. These are in libpipesplit-runtime. */
#ifndef PIPESPLIT_HOST_H
#define PIPESPLIT_HOST_H

#include "pipesplit/group.h"
#include "pipesplit/walk.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add fields at the end. */
typedef struct ps_kernel_call {
  const ps_op *op; /* with its attributes, result types and handle */
  const ps_type *arg_types;
  /* Dense buffers on the device. Arguments are read-only; every element of each result must be written. */
  void *const *args, *const *results;
  int64_t step;        /* from 1 */
  int64_t micro_batch; /* within the step, over all replicas */
  uint64_t seed;
  void *stream; /* on a GPU: where to launch the work */
} ps_kernel_call;

typedef struct ps_kernel_definition {
  size_t size;
  const char *op;     /* such as "mylib.rope"; its gradient is the op "mylib.rope_grad" */
  const char *device; /* "cpu" (default) or "cuda" */
  /* Called on the ranks' threads, several at once. Returns NULL, or what went wrong. */
  const char *(*run)(void *user, const ps_kernel_call *call);
  void *user;
} ps_kernel_definition;

/* ps_run then uses it for the plans of this context. */
PS_API ps_status ps_context_register_kernel(ps_context *context, const ps_kernel_definition *kernel);

/* Later releases may add fields at the end. */
typedef struct ps_job_call {
  const ps_plan_view *plan;
  const ps_rank_view *rank;
  const ps_job *job;
  int64_t step;        /* from 1 */
  ps_context *context; /* the rank's own */
  ps_group *group;     /* of all ranks, for the job's sends and receives */
} ps_job_call;

typedef struct ps_job_run_options {
  size_t size;
  int64_t steps;                   /* default 1 */
  const ps_launch_options *launch; /* may be NULL; its `ranks` comes from the plan */
  /* Called on each rank's thread for each of its jobs in turn. Any status but PS_OK stops every rank. */
  ps_status (*run)(void *user, const ps_job_call *call);
  void *user;
} ps_job_run_options;

/* Proves the plan, starts its ranks, and leaves all computing and sending to the callback. */
PS_API ps_status ps_run_jobs(ps_plan *plan, const ps_job_run_options *options);

#ifdef __cplusplus
}
#endif
#endif
