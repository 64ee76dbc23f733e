/* Rewrites the ops of Paddle's sub-programs as ours, into one module. */
#ifndef PASSES_PADDLE_LOWER_H
#define PASSES_PADDLE_LOWER_H

#include "ir/base/name_map.h"
#include "passes/paddle/lowering.h"

/* The ops that cannot run, grouped by name and cause. */
typedef struct refusals {
  name_map causes; /* set its arena, and zero the rest */
  struct refusal *items;
} refusals;

/* Lowers l->op, which is no message, keep or take. One that cannot run is noted in `refused`, and lowering
 * can go on, to find the others. */
void lower_paddle_op(lowering *l, refusals *refused);
/* A keyword argument that no job makes. */
lowered *lower_paddle_external(lowering *l, const char *name);
/* Fails, naming them all, if there are any. */
void report_refusals(const refusals *refused);

/* How surely the op's first operand is the loss; 0 for not at all. */
int paddle_loss_evidence(const module *m, const op *o);

#endif
