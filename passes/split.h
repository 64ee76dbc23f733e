/* Splits one rank's program into the sub-programs that its jobs run. */
#ifndef PASSES_SPLIT_H
#define PASSES_SPLIT_H

#include "ir/plan.h"

/* Where an op goes. */
typedef struct part {
  int stage;
  job_type type;
} part;

/* Each op's part, from its role, its stage (the rank's first where `stages` is NULL) and the job types that
 * the rank's list has. Messages go to jobs of their own where the stage has such jobs. */
part *assign_parts(arena *a, const ps_plan *plan, const rank_plan *rank, const module *m, const role *roles,
                   const int *stages);

/* Gives the rank one sub-program for each stage and type in its job list. A value that a later one uses
 * becomes that one's named input. */
void split_into_programs(ps_plan *plan, rank_plan *rank, const module *m, const part *parts);

#endif
