/* What each op of a program takes here. */
#ifndef RUNTIME_INTERPRETER_PROFILE_H
#define RUNTIME_INTERPRETER_PROFILE_H

#include "passes/costs/estimate.h"
#include "pipesplit/profile.h"

typedef struct measurements {
  const module *program; /* with the layout's sizes */
  const op_costs *times; /* for each of its ops */
  link_costs link;
  const char *device_kind;
} measurements;

/* As ps_module_profile. The result lives in `a`. */
measurements measure_ops(arena *a, const module *m, const ps_layout *layout,
                         const ps_profile_options *options);

#endif
