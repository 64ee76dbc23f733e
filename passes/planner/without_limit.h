/* Planning with no memory limit. */
#ifndef PASSES_PLANNER_WITHOUT_LIMIT_H
#define PASSES_PLANNER_WITHOUT_LIMIT_H

#include "passes/planner/choice.h"

/* Under `auto`, the least memory among the choices that are within 0.5% of the best time. */
choice choose_without_limit(planner *p);

#endif
