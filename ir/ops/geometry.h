/* What an op's attributes mean for its argument's shape: one reading, for shape rules, gradients and
 * kernels. Call these only on an op that has been checked. */
#ifndef IR_OPS_GEOMETRY_H
#define IR_OPS_GEOMETRY_H

#include "ir/module.h"

/* The op's `axis`, counted from 0. */
int op_axis(const op *o, const type *x);
/* Item i of a transpose's `perm`, counted from 0. */
int transpose_source_axis(const op *o, int i);
/* Where a slice starts and ends, as in Python: negative counts from the end, and both stop at the edges. */
int64_t slice_start(const op *o, const type *x);
int64_t slice_end(const op *o, const type *x);
/* The shape of a sum or mean of x, with its reduced axes kept as 1. */
type reduced_shape(const op *o, const type *x);

/* An embedding's table holds `rows` of the `limit` ids, from `first` on. That is all of them, unless the
 * runtime has made the op out of an own_rows; then any other id looks up zeros. */
typedef struct table_geometry {
  int64_t first, rows, limit;
} table_geometry;
table_geometry table_geometry_of(const op *o, const type *table);

/* A matmul's arguments as stacks of matrices. A vector is one row on the left, or one column on the right,
 * and is never transposed. */
typedef struct matmul_geometry {
  type a, b; /* rank 2 or more */
  bool transpose_a, transpose_b;
  int64_t rows, inner, inner_of_b, columns;
} matmul_geometry;
matmul_geometry matmul_geometry_of(const op *o, const type *a, const type *b);

/* What an argument of attention after q, k and v is, which its type tells. */
typedef enum attention_extra {
  EXTRA_PADDING,   /* bool[batch, keys]: whether each key may be seen */
  EXTRA_DOCUMENTS, /* integers [batch, time]: a query sees only the keys that have its number */
  EXTRA_BIAS,      /* floats that broadcast to [batch, heads, queries, keys] */
  EXTRA_HEADS,     /* i64[heads]: the numbers that dropout knows a shard's heads by */
  EXTRA_COUNT
} attention_extra;
attention_extra attention_extra_of(const type *t);

#endif
