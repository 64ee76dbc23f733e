/* The names under which a rank's sub-programs hand values on, as numbers from 0. A large rank's table of
 * names does not fit in cache, so each name is looked up once, here, and passes index arrays. */
#ifndef IR_PLAN_SHARED_NAMES_H
#define IR_PLAN_SHARED_NAMES_H

#include "ir/plan/plan.h"

enum { NO_NAME = -1 };

typedef struct shared_names {
  int count;
  int external_count; /* the numbers below this are the rank's external inputs */
  int **of_op;        /* [sub-program][op]; NO_NAME where op_shared_value gives none */
} shared_names;

shared_names number_shared_names(arena *a, const rank_plan *rank);

#endif
