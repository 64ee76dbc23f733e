/* The terms of a loss, and the programs that are derived from them. */
#ifndef PASSES_AUTODIFF_LOSS_TERMS_H
#define PASSES_AUTODIFF_LOSS_TERMS_H

#include "ir/module.h"

/* With several terms, the plan has the input %@shareK for term K: 1 over the term's count in the whole step,
 * or 0 where that is 0. */
#define SHARE_PREFIX "@share"
/* The outputs of a derived program are single numbers named %@totalK and %@countK. */
#define TOTAL_PREFIX "@total"
#define COUNT_PREFIX "@count"

static inline int loss_term_count(const op *minimize) { return (minimize->arg_count + 1) / 2; }
/* Whether the term is its totals' sum over the step, whatever its counts. */
bool is_summed_term(const op *minimize, int term);

/* K, if `name` is `prefix` and then K; else -1. */
int loss_term_named(const char *name, const char *prefix);

/* Fails where a loss has several terms, and a count needs more than inputs. */
void check_loss_terms(arena *a, const module *m);
/* Computes one micro-batch's counts from its inputs alone. NULL unless the loss has several terms. */
module *counting_program(arena *store, const module *m);
/* The forward pass without dropout, and with each term's total and count as more outputs. */
module *evaluation_program(arena *store, const module *m);

#endif
