/* A schedule that the host lists. */
#ifndef PASSES_ORDER_REGISTERED_SCHEDULE_H
#define PASSES_ORDER_REGISTERED_SCHEDULE_H

#include "passes/schedules/schedules.h"

/* A registered schedule has no `list`; list_registered_schedule stands in for it. NULL where unknown. */
const named_schedule *find_registered_schedule(const ps_context *context, const char *name);
void list_registered_schedule(const named_schedule *schedule, pipeline *p);

#endif
