/* A plan's JSON form: docs/plan-format.md. The reader is in grammar/, since it parses the sub-programs. */
#ifndef IR_PLAN_PLAN_JSON_H
#define IR_PLAN_PLAN_JSON_H

#include "ir/plan/plan.h"

#define PLAN_FORMAT "pipesplit-plan"
enum { PLAN_VERSION = 1 };

#endif
