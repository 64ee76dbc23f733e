/* Planning under a memory limit. */
#ifndef PASSES_PLANNER_WITHIN_LIMIT_H
#define PASSES_PLANNER_WITHIN_LIMIT_H

#include "passes/planner/choice.h"

/* The fastest choice that it finds whose plan keeps within layout.memory_limit. Where there is none it fails,
 * naming the least limit that would do. */
choice choose_within_limit(planner *p);

#endif
