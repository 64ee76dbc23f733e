/* What the sharding pass and its rules share.
 *
 * A rule labels the axes of an op's arguments and result, as einsum does. The op can run in shards along any
 * one label: each tensor is divided along the axis that has it, and an argument with no such axis is whole. A
 * result with none is a partial sum. */
#ifndef IR_OPS_SHARDING_H
#define IR_OPS_SHARDING_H

#include "ir/build.h"
#include "ir/mesh_ops.h"

enum { NO_LABEL = -1, THE_RESULT = -1 };

/* An op of the undivided program, and what it becomes on one rank. */
typedef struct shard_site {
  const module *source;
  const op *op;
  grid_line line;
  module *out;
  const int *args;  /* in `out`, as the label wants them */
  int result;       /* its spread, which `emit` may change */
  const char *name; /* for the local result */
  int64_t size;     /* of the divided axis, undivided */
} shard_site;

enum {
  RULE_SUMS = 1 << 0,     /* it sums over a label that its result lacks */
  RULE_PADDED = 1 << 1,   /* finite padding gives finite padding, so shards may be uneven */
  RULE_ADDITIVE = 1 << 2, /* of partial sums alone, it gives a partial sum */
  RULE_BIASED = 1 << 3,   /* its third argument is added once, after any sum over the ranks */
  RULE_SIZED = 1 << 4,    /* its attributes or its result depend on the size of every axis */
  RULE_MASKS = 1 << 5,    /* it leaves its arguments' padding out of its sums */
};

const type *site_type(const shard_site *s, int tensor);

/* `otherwise` where no axis has the label. */
int labelled_axis(const shard_site *site, int tensor, int64_t label, int otherwise);

/* Appends the move of `v`, a rank's buffer of a tensor of type `whole`, from one spread to another. */
int add_redistribute(module *m, const op *like, grid_line line, int v, const type *whole, int from, int to,
                     const char *name);
type local_type(const type *whole, int spread, int ranks);

#endif
