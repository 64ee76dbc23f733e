/* The messages of a plan of per-rank programs, each paired with the one that it meets.
 *
 * A message of Paddle's names a ring and a position in it; which ranks a ring joins shows only in which ranks
 * use it. One of ours names a stage, and has a ring for each ordered pair of ranks. Between two ranks on one
 * ring, messages meet in order. */
#ifndef PASSES_VERIFIER_RINGS_H
#define PASSES_VERIFIER_RINGS_H

#include "passes/verifier/plan_messages.h"

enum { NO_MESSAGE = -1 };

typedef struct ring_message {
  message_site site;
  int ring;    /* numbered from 0 */
  int partner; /* NO_MESSAGE where its peer is not in the plan */
} ring_message;

typedef struct ring_traffic {
  plan_messages messages;
  ring_message *items; /* rank after rank, in the order in which each issues them */
  int count, ring_count;
} ring_traffic;

/* Fails with PS_ERROR_PROOF for a message with no partner, or a pair that does not agree. */
ring_traffic match_by_ring(arena *a, const ps_plan *plan);

#endif
