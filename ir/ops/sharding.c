#include "ir/ops/sharding.h"

type local_type(const type *whole, int spread, int ranks) {
  type local = *whole;
  if (spread >= 0) local.dims[spread] = shard_ceiling(local.dims[spread], ranks);
  return local;
}

int add_redistribute(module *m, const op *like, grid_line line, int v, const type *whole, int from, int to,
                     const char *name) {
  type local = local_type(whole, to, line.ranks);
  return build_value(m, op_redistribute(m->store, like, line, from, to), VALUES(v), name, &local);
}

const type *site_type(const shard_site *s, int tensor) {
  return tensor == THE_RESULT ? result_type(s->source, s->op, 0) : arg_type(s->source, s->op, tensor);
}

int labelled_axis(const shard_site *site, int tensor, int64_t label, int otherwise) {
  const sharding_rule *rule = &op_info_of(site->op->kind)->sharding;
  for (int axis = 0; rule->label && axis < site_type(site, tensor)->rank; axis++)
    if (rule->label(site, tensor, axis) == label) return axis;
  return otherwise;
}
