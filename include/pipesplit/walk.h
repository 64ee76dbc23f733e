/* Reading a plan in memory: its job lists and sub-programs. See docs/embedding.md. */
#ifndef PIPESPLIT_WALK_H
#define PIPESPLIT_WALK_H

#include "pipesplit/build.h"
#include "pipesplit/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ps_job_type {
  PS_JOB_RECV_FORWARD,
  PS_JOB_FORWARD,
  PS_JOB_SEND_FORWARD,
  PS_JOB_RECV_BACKWARD,
  PS_JOB_BACKWARD,
  PS_JOB_BACKWARD_B,
  PS_JOB_BACKWARD_W,
  PS_JOB_SEND_BACKWARD,
  PS_JOB_OPT,
  PS_JOB_REDUCE_GRAD,
} ps_job_type;

/* As a plan file spells it; NULL for a number that is no job type. */
PS_API const char *ps_job_type_name(ps_job_type type);

/* A value that a sub-program takes, leaves, sends or receives. */
typedef struct ps_named_value {
  const char *name;
  ps_value value; /* in the sub-program's module, for ps_module_value */
} ps_named_value;

typedef struct ps_message_view {
  bool sends;
  int peer_rank; /* -1 where one rank's program does not tell */
  ps_named_value carried;
  int64_t bytes; /* -1 where unknown */
} ps_message_view;

/* Later releases may add fields at the end of the next three views. */
typedef struct ps_program_view {
  int stage;
  ps_job_type type;
  int piece; /* 0; or, where a sub-program is cut for overlap, which piece this is, from 1 */
  const ps_module *module;
  const ps_op *const *ops;
  size_t op_count;
  const char *const *inputs; /* the names of what it takes from earlier jobs */
  size_t input_count;
  const int *source_ops; /* the source program's ops that it computes, or computes the gradient of */
  size_t source_op_count;
  const ps_named_value *outputs; /* what it leaves for later jobs */
  size_t output_count;
  const ps_message_view *messages; /* in the order in which a job issues them */
  size_t message_count;
} ps_program_view;

typedef struct ps_job {
  ps_job_type type;
  int stage, micro_batch;
  const ps_program_view *program; /* NULL in a plan of job lists alone */
} ps_job;

typedef struct ps_rank_view {
  int rank;
  int64_t peak_bytes; /* -1 where unknown */
  const int *stages;
  size_t stage_count;
  const ps_job *jobs; /* in the order in which the rank issues them */
  size_t job_count;
  const ps_program_view *const *programs;
  size_t program_count;
} ps_rank_view;

typedef struct ps_plan_view {
  const char *schedule;
  int pp, dp, tp, stages, micro_batches;
  const ps_rank_view *const *ranks; /* those that the plan holds, in rising order */
  size_t rank_count;
  const int *stage_ranks; /* the rank of each stage, or -1 where the plan does not hold it */
  bool has_prediction;
  double makespan, span, bubble_rate;
} ps_plan_view;

/* Each call makes a new view, which lives with the plan. Any number of threads may read one. */
PS_API ps_status ps_plan_walk(const ps_plan *plan, const ps_plan_view **view);

#ifdef __cplusplus
}
#endif
#endif
