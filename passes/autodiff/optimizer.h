#ifndef PASSES_AUTODIFF_OPTIMIZER_H
#define PASSES_AUTODIFF_OPTIMIZER_H

#include "ir/ops/gradient.h"

/* A parameter's gradient: one accumulator for each use, in program order. */
typedef struct parameter_gradient {
  int parameter;
  int *accumulators;
  int count;
} parameter_gradient;

static const type tally_type = {.dtype = DTYPE_F64, .rank = 1, .dims = {2}};

/* Appends what happens once a step. A parameter is updated on the stage of its first accumulator; the
 * `report` has no stage, since every rank runs it. */
void add_optimizer(const backward_pass *b, const op *minimize, const int *tallies,
                   const parameter_gradient *gradients, int count);

#endif
