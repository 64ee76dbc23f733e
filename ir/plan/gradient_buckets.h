/* When each sum over the replicas starts. A reduce_grad job lists the sums; they start sooner, in buckets,
 * each as soon as the last op that touches one of its gradients has been launched. Like a memory map, this is
 * worked out again at load, and the verifier checks it. */
#ifndef IR_PLAN_GRADIENT_BUCKETS_H
#define IR_PLAN_GRADIENT_BUCKETS_H

#include "ir/plan/plan.h"

/* A bucket is closed once it has this part of its stage's gradients, or this many bytes, or sums. */
enum { BUCKETS_A_STAGE = 4, BUCKET_BYTES = 32 << 20, BUCKET_SUMS = 64 };

typedef struct gradient_bucket {
  int job, after_op;  /* in the rank's list, and in that job's sub-program */
  const module *body; /* of the reduce_grad job */
  const op **sums;
  int count;
} gradient_bucket;

/* In the order in which they start. */
typedef struct gradient_buckets {
  gradient_bucket *items;
  int count;
} gradient_buckets;

/* For a rank whose jobs and reduce_grad programs are verified. */
gradient_buckets find_gradient_buckets(arena *a, const ps_plan *plan, const rank_plan *rank);

#endif
