/* Splits one rank's program into the sub-programs that its jobs run. */
#ifndef PASSES_SPLIT_SPLIT_H
#define PASSES_SPLIT_SPLIT_H

#include "ir/plan/plan.h"

/* Where an op goes. */
typedef struct part {
  int stage;
  job_type type;
  int piece;
  bool repeats;   /* the op is the second half of the source op before it */
  bool anonymous; /* its results are handed on under made-up names, even where they have their own */
} part;

/* When a micro-batch meets the part: up the stages, down them, then opt. */
int64_t time_of_part(part p);
static inline role role_of_job(job_type type) {
  return type == JOB_OPT ? ROLE_OPTIMIZE : type <= JOB_SEND_FORWARD ? ROLE_FORWARD : ROLE_BACKWARD;
}
/* A block's keyword argument, which belongs to no part. As in Paddle, every sub-program takes it. */
static inline bool op_is_external(const op *o) { return (o->traits & TRAIT_TAKES) && o->origin == NO_OP; }

/* Each op's part, from its role, its stage (the rank's first where `stages` is NULL) and the job types that
 * the rank's list has. Messages go to jobs of their own where the stage has such jobs. */
part *assign_parts(arena *a, const ps_plan *plan, const rank_plan *rank, const module *m, const role *roles,
                   const int *stages);

/* Moves what no input gradient needs from backward_b to backward_w. A product's gradient op that serves both
 * becomes two ops, so this returns a module in `store`, and replaces `*parts`. */
const module *halve_backward(arena *store, arena *a, const module *m, part **parts);

/* Gives the rank one sub-program for each stage, type and piece in its job list. A value that a later one
 * uses becomes that one's named input. */
void split_into_programs(ps_plan *plan, rank_plan *rank, const module *m, const part *parts);

#endif
