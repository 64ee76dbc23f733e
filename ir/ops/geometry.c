#include "ir/ops/geometry.h"

static int from_zero(int64_t axis, int rank) { return (int)(axis < 0 ? axis + rank : axis); }

int op_axis(const op *o, const type *x) { return from_zero(op_int(o, "axis"), x->rank); }

int transpose_source_axis(const op *o, int i) {
  const attr *perm = op_attr(o, "perm");
  return from_zero(perm->items[i].integer, perm->count);
}

static int64_t slice_bound(const op *o, const char *key, const type *x) {
  int64_t bound = op_int(o, key), size = x->dims[op_axis(o, x)];
  if (bound < 0) bound += size;
  return bound < 0 ? 0 : bound > size ? size : bound;
}

int64_t slice_start(const op *o, const type *x) { return slice_bound(o, "start", x); }
int64_t slice_end(const op *o, const type *x) { return slice_bound(o, "end", x); }

type reduced_shape(const op *o, const type *x) {
  const attr *axes = op_attr(o, "axes");
  type kept = *x;
  for (int i = 0; i < (axes ? axes->count : x->rank); i++)
    kept.dims[axes ? from_zero(axes->items[i].integer, x->rank) : i] = 1;
  return kept;
}

matmul_geometry matmul_geometry_of(const op *o, const type *a, const type *b) {
  matmul_geometry g = {.a = *a, .b = *b};
  g.transpose_a = a->rank > 1 && op_bool(o, "transpose_a");
  g.transpose_b = b->rank > 1 && op_bool(o, "transpose_b");
  if (a->rank == 1) g.a = (type){.dtype = a->dtype, .rank = 2, .dims = {1, a->dims[0]}};
  if (b->rank == 1) g.b = (type){.dtype = b->dtype, .rank = 2, .dims = {b->dims[0], 1}};
  g.rows = g.a.dims[g.a.rank - 2 + g.transpose_a];
  g.inner = g.a.dims[g.a.rank - 1 - g.transpose_a];
  g.inner_of_b = g.b.dims[g.b.rank - 2 + g.transpose_b];
  g.columns = g.b.dims[g.b.rank - 1 - g.transpose_b];
  return g;
}

table_geometry table_geometry_of(const op *o, const type *table) {
  return (table_geometry){op_int(o, "first"), table->dims[0],
                          op_attr(o, "size") ? op_int(o, "size") : table->dims[0]};
}

attention_extra attention_extra_of(const type *t) {
  if (dtype_is_float(t->dtype)) return EXTRA_BIAS;
  return t->dtype == DTYPE_BOOL ? EXTRA_PADDING : t->rank == 1 ? EXTRA_HEADS : EXTRA_DOCUMENTS;
}
