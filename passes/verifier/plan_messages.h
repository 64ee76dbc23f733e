/* The sends and receives of each job, as the verifier reads them off a plan. */
#ifndef PASSES_VERIFIER_PLAN_MESSAGES_H
#define PASSES_VERIFIER_PLAN_MESSAGES_H

#include "ir/dialect.h"
#include "ir/plan/plan.h"

typedef struct message {
  bool sends;
  message_address address;
  const type *type; /* NULL in a plan with no programs */
  const module *m;  /* likewise, with `op` */
  const op *op;
} message;

typedef struct message_list {
  message *items;
  int count;
} message_list;

typedef struct plan_messages {
  const ps_plan *plan;
  message_list **of_programs; /* [index in plan->ranks][sub-program] */
  message_list *implied;      /* in a plan with no programs: [stage * JOB_TYPE_COUNT + type] */
} plan_messages;

plan_messages list_plan_messages(arena *a, const ps_plan *plan);
const message_list *messages_of_job(const plan_messages *all, int rank_index, job j);

/* A message at its place in a job list. */
typedef struct message_site {
  const rank_plan *rank;
  int job_index;
  const message *message;
} message_site;

/* Such as "rank 0, in job 3, forward (stage 0, micro-batch 1), sends h (f32[4]) to stage 1". */
const char *describe_site(arena *a, message_site site);
/* Fails unless the two agree in micro-batch, value, type and stages. */
void require_match(arena *a, message_site send, message_site receive);

#endif
