/* Passes by name, with attributes; and passes and schedules of your own. See docs/embedding.md. */
#ifndef PIPESPLIT_PASSES_H
#define PIPESPLIT_PASSES_H

#include "pipesplit/walk.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the passes named in `passes`, separated by commas. The library reads these attributes:
 *   pp_degree, num_micro_batches, vpp_degree, schedule_mode, dp_degree, mp_degree, ep_degree
 *     as in ps_layout
 *   memory_limit, objective, costs, precision, recompute, shard_optimizer, split_backward, cut_forward,
 *   cut_backward, micro_batch_size, sequence, optimizer, sequence_parallel, selective_recompute   likewise
 *   enable_send_recv_overlap   as overlap_messages
 *   enable_backward_forward_overlap   both cuts are "auto", unless they are given
 *   pp_stage   the module is the program of that one pipeline rank
 * Registered passes see all attributes. Any other is an error unless one of them runs.
 * Destroy the result before `module`. */
PS_API ps_status ps_module_transform(const ps_module *module, const char *passes,
                                     const ps_attribute *attributes, size_t attribute_count,
                                     ps_module **result);

/* The same, where `passes` may be NULL, and then the standard pipeline, which ends in a verified plan. */
PS_API ps_status ps_plan_build(const ps_module *module, const char *passes, const ps_attribute *attributes,
                               size_t attribute_count, ps_plan **plan);

typedef struct ps_pass_definition {
  size_t size;
  const char *name; /* letters, digits, '_' and '-' */
  /* Fills the empty `output` with ps_module_add_op. The library owns both modules. */
  ps_status (*run)(void *user, const ps_module *input, ps_module *output, const ps_attribute *attributes,
                   size_t attribute_count);
  void *user;
} ps_pass_definition;

PS_API ps_status ps_context_register_pass(ps_context *context, const ps_pass_definition *pass);

typedef struct ps_job_lists ps_job_lists;

/* Later releases may add fields at the end. */
typedef struct ps_schedule_shape {
  int ranks, stages, micro_batches;
  const int *stage_ranks;
} ps_schedule_shape;

typedef struct ps_schedule_definition {
  size_t size;
  const char *name; /* as for a pass */
  int chunks;       /* stages per rank, where the layout does not say; default 1 */
  bool v_placement; /* odd chunks run down the ranks; otherwise every chunk runs up them */
  /* Lists the compute jobs with ps_job_lists_add. The library adds messages and opt, and proves the plan. */
  ps_status (*list)(void *user, const ps_schedule_shape *shape, ps_job_lists *lists);
  void *user;
} ps_schedule_definition;

/* Layouts in this context may then name it. */
PS_API ps_status ps_context_register_schedule(ps_context *context, const ps_schedule_definition *schedule);

/* Appends a job to the list of the stage's rank. On each stage, each micro-batch has a forward and then
 * either a backward, or a backward_b and a backward_w. After one failure the schedule fails as a whole, so
 * `list` need not check each call. */
PS_API ps_status ps_job_lists_add(ps_job_lists *lists, ps_job_type type, int stage, int micro_batch);

#ifdef __cplusplus
}
#endif
#endif
