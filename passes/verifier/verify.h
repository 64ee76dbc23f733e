/* The verifier. It shares no logic with the passes that make plans, and every plan passes through it.
 * Each check fails with PS_ERROR_PROOF, and relies on those before it. */
#ifndef PASSES_VERIFIER_VERIFY_H
#define PASSES_VERIFIER_VERIFY_H

#include "ir/plan/gradient_buckets.h"
#include "ir/plan/shared_names.h"

/* Proposes a memory map for a rank whose jobs and names are verified, or returns NULL. It is not trusted. */
typedef const struct memory_map *memory_placer(ps_plan *plan, const rank_plan *rank,
                                               const shared_names *names);

/* Runs all the checks, and returns what was proved. */
const char *verify_plan(ps_plan *plan, memory_placer *place);

/* Every job is there once, on its stage's rank, with a sub-program, and in a possible order. */
void verify_jobs(arena *scratch, const ps_plan *plan, const rank_plan *rank);

/* Every named input is made by an earlier job, with the same type. */
void verify_values(arena *scratch, const ps_plan *plan, const rank_plan *rank, const shared_names *names);

typedef struct message_count {
  int64_t matched;
  int64_t unchecked; /* their peers are not in the plan */
} message_count;

/* Runs the job lists on the harshest transport: a rank does one thing at a time, a send blocks until its
 * receive is posted, and messages between two ranks match by order alone. */
message_count verify_messages(arena *scratch, const ps_plan *plan);

/* The rank's programs suit the plan's mesh, and its gradients are summed over the replicas. Returns how many
 * collectives each of its processes joins in a step. */
int64_t verify_mesh(arena *scratch, const ps_plan *plan, const rank_plan *rank);

/* Each sum over the replicas starts once, on its own stream, and nothing before opt then touches its
 * gradient. The buckets are not trusted. */
void verify_streams(arena *scratch, const ps_plan *plan, const rank_plan *rank, gradient_buckets buckets);

/* As verify_messages, for per-rank plans, with one in-order queue per stream and ring. */
message_count verify_queues(arena *scratch, const ps_plan *plan);

/* No buffer of the rank's memory map leaves the arena, or is reused while it is live. */
void verify_memory(arena *scratch, const ps_plan *plan, const rank_plan *rank, const shared_names *names);

/* Fails with PS_ERROR_PROOF, naming the rank. */
noreturn void refute(arena *scratch, const rank_plan *rank, const char *format, ...) PRINTF_LIKE(3);

#endif
