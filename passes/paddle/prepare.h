/* What splitting one rank's program needs to know of Paddle, before and after the split itself. */
#ifndef PASSES_PADDLE_PREPARE_H
#define PASSES_PADDLE_PREPARE_H

#include "passes/split/split.h"

/* A copy in which each open size is the layout's micro_batch_size or sequence, or what follows from them. */
const module *paddle_fill_sizes(arena *store, const module *m, const ps_layout *layout);

/* Fails where gradient merge averages over another number of micro-batches. */
void paddle_check_merge(const module *m, int micro_batches);

/* One more than the largest chunk_id; 0 where no op has one. */
int paddle_chunk_count(const module *m);
/* Each op's chunk: as stated, or inferred. Optimizer ops have none. */
int *paddle_find_chunks(arena *a, const module *m, const role *roles, int chunks);

/* Where a value passes from one stream's job to another's, has its maker record an event and its first user
 * wait for that. */
void paddle_record_events(arena *a, rank_plan *rank);

#endif
