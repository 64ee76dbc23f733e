/* Cutting forward and backward into pieces, so that other work can overlap their communication. */
#ifndef PASSES_SPLIT_PIECES_H
#define PASSES_SPLIT_PIECES_H

#include "passes/split/split.h"

/* Gives the ops of each stage's jobs of this type their piece, and lists one job for each piece. `cuts` is
 * NULL for none, "auto" for after each op with TRAIT_MAY_OVERLAP, or positions among the sub-program's source
 * ops, with commas between; a negative one counts from the end. */
void cut_into_pieces(arena *a, ps_plan *plan, rank_plan *rank, const module *m, part *parts, job_type type,
                     const char *cuts);

#endif
