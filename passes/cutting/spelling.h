/* The few ops that cutting adds to a graph, as its dialect spells them. Each gets the role and stage of
 * `like`. */
#ifndef PASSES_CUTTING_SPELLING_H
#define PASSES_CUTTING_SPELLING_H

#include "ir/module.h"

/* One direction between two stages. */
typedef struct channel {
  int from, to; /* stages */
  int from_rank, to_rank;
  int number; /* among the plan's */
} channel;

void spell_send(module *m, const op *like, channel c, int v, const char *tag);
int spell_receive(module *m, const op *like, channel c, const type *t, const char *tag, const char *name);

/* A sum over a step's micro-batches. All are declared before any other op. */
int spell_accumulator(module *m, const op *like, const type *t, const char *name);
void spell_accumulation(module *m, const op *like, int accumulator, int v);
/* The sum over `count`; the accumulator then starts afresh. */
int spell_mean(module *m, const op *like, int accumulator, int count, const char *name);

#endif
