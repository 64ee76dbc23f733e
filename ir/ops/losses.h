/* What a pass needs to spell a cross-entropy by its rows' terms. */
#ifndef IR_OPS_LOSSES_H
#define IR_OPS_LOSSES_H

#include "ir/ops/decomposition.h"

type terms_of_labels(const type *labels);
/* Gives the total and the count of the cross_entropy in `d`. Each row of `terms` has a pair for each shard.
 */
void spell_loss_of_terms(decomposition *d, int terms, int labels, dtype count_type);
/* 1 where the logits are too few to be worth dividing. */
int count_head_chunks(int64_t rows, int64_t classes);

#endif
