/* What each op of a program takes here. */
#ifndef RUNTIME_INTERPRETER_PROFILE_H
#define RUNTIME_INTERPRETER_PROFILE_H

#include "passes/costs/estimate.h"
#include "pipesplit/profile.h"

typedef struct measurements {
  const op_costs *times; /* for each op of the source program */
  link_costs link;
  const char *device_kind;
} measurements;

/* Runs the ranks of a whole program's plan without their messages. On a mesh the slowest process sets the
 * pace, so its times count. The result lives in `a`. */
measurements measure_plan(arena *a, const ps_plan *plan, const ps_profile_options *options);

#endif
