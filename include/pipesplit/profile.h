/* Measuring a program's ops, for ps_layout.costs. */
#ifndef PIPESPLIT_PROFILE_H
#define PIPESPLIT_PROFILE_H

#include "pipesplit/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_profile_options {
  size_t size;
  const char *device; /* default "cpu" */
  int threads;        /* default 1 */
  double seconds;     /* how long to go on measuring each rank, after two steps; default 1 */
} ps_profile_options;

/* Runs each rank of the layout without its messages, and writes each op's time as JSON. With pp left at 0
 * there are as many ranks as make each small enough; with micro_batches at 0 there are 4. */
PS_API ps_status ps_module_profile(const ps_module *module, const ps_layout *layout,
                                   const ps_profile_options *options, const ps_output *output);

#ifdef __cplusplus
}
#endif
#endif
