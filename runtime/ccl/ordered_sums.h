/* Sums of floats, in rank order. NCCL's own order depends on an element's place in the buffer, on what else
 * is in the group, and on where the ranks are; all of these change with the number of stages.
 *
 * Each rank is sent the terms of its share, adds them, and sends the result back: as many bytes as in a ring.
 */
#ifndef RUNTIME_CCL_ORDERED_SUMS_H
#define RUNTIME_CCL_ORDERED_SUMS_H

#include "runtime/transport/transport.h"

typedef struct ordered_sums ordered_sums;
typedef void message_issuer(communicator *c, const operation *operations, int count, void *stream);

/* It holds memory on the GPU until `a` is freed. */
ordered_sums *ordered_sums_new(arena *a, communicator *c, traffic use);
/* Whether all are all-reduces or reduce-scatters that sum f32, bf16 or f64. */
bool are_float_sums(const operation *operations, int count);
void issue_ordered_sums(ordered_sums *sums, const operation *operations, int count, message_issuer *issue,
                        void *stream);

#endif
