/* What an op's `decompose` builds with. */
#ifndef IR_OPS_DECOMPOSITION_H
#define IR_OPS_DECOMPOSITION_H

#include "ir/build.h"

typedef struct decomposition {
  module *m;
  op whole; /* the op that is spelled out; only its header counts */
  const int *args;
  const char *const *names; /* of its results */
  int *results;             /* for the rule to fill in, with spell_result */
  int steps;                /* so far, for fresh names */
} decomposition;

/* Appends the ops that spell a checked op with `decompose`, and fills in its `results`. */
void decompose_op(module *m, const op *header, const int *args, const char *const *names, int *results);

/* A header with the whole op's place, and with its attributes as far as the kind has them. */
op part_of(const decomposition *d, op_kind kind);
/* Appends an op, and returns its first result. */
int spell(decomposition *d, op header, const int *args, int arg_count);
/* The same for an op with a kernel, whose result has that type. */
int spell_as(decomposition *d, op header, const int *args, int arg_count, const type *given);
/* The same for the op that gives the whole op's result i. */
void spell_result(decomposition *d, int i, op header, const int *args, int arg_count);
/* One number of the element type that `like` has. */
int spell_number(decomposition *d, attr number, int like);
int spell_comparison(decomposition *d, int a, const char *relation, int b);

#endif
