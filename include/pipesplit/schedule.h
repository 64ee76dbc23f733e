/* Job lists in the forms that other frameworks take. */
#ifndef PIPESPLIT_SCHEDULE_H
#define PIPESPLIT_SCHEDULE_H

#include "pipesplit/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The plan's compute jobs, in the compute_only CSV of torch.distributed.pipelining. */
PS_API ps_status ps_plan_write_torch_csv(const ps_plan *plan, const ps_output *output);

/* The plan's order or cuts as "torch-csv", "megatron" or "torchtitan" takes them. It fails for what that
 * cannot express. */
PS_API ps_status ps_plan_export(const ps_plan *plan, const char *to, const ps_output *output);

/* {"jobs": ["forward:0", ...]}: what Paddle's pass of the layout's schedule lists for pipeline rank `rank`.
 */
PS_API ps_status ps_schedule_write_paddle(ps_context *context, const ps_layout *layout, int rank,
                                          const ps_output *output);

#ifdef __cplusplus
}
#endif
#endif
