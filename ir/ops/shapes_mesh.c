/* Shape rules of the ops that work across a mesh. They see their buffers as flat, so they check counts. */
#include <inttypes.h>

#include "ir/mesh_ops.h"
#include "ir/ops/shape_rules.h"

void shape_of_declared(shape_call *call) {
  const attr *whole = op_attr(call->op, "whole");
  bool divided = false;
  for (grid_axis axis = 0; axis < GRID_AXES; axis++) {
    int spread = declared_spread(call->op, axis);
    if (spread >= 0) need_axis(call, spread, call->given[0]);
    divided |= spread >= 0;
  }
  if (divided != (whole != NULL)) refuse(call, "whole goes together with tp_axis or dp_axis");
  if (!whole) return;
  if (whole->count != call->given[0]->rank) refuse(call, "whole must have one size for each axis");
  type undivided = declared_whole(call->op, call->given[0]);
  if (type_bytes(&undivided) < 0) refuse(call, "whole must be the shape of a tensor of at most 2^48 bytes");
}

static void check_stated_shard(shape_call *call) {
  if (op_attr(call->op, "shard")) need_axis(call, op_int(call->op, "shard"), &call->results[0]);
}

void shape_of_reshard(shape_call *call) {
  shape_of_copy(call);
  check_stated_shard(call);
}

void shape_of_dist_reshape(shape_call *call) {
  shape_of_reshape(call);
  check_stated_shard(call);
}

static void need_parts(const shape_call *call, const type *whole, const type *part, int64_t parts) {
  int64_t count = type_count(whole);
  if (whole->dtype != part->dtype || count % parts || count / parts != type_count(part))
    refuse(call, "%s is not %" PRId64 " times %s", describe_type(call->m->store, whole), parts,
           describe_type(call->m->store, part));
}

static void need_multiple(const shape_call *call, const type *t, const char *key) {
  if (type_count(t) % op_int(call->op, key))
    refuse(call, "the elements of %s do not divide among %" PRId64 " %s", describe_type(call->m->store, t),
           op_int(call->op, key), key);
}

void shape_of_redistribute(shape_call *call) {
  type expected = *operand(call, 0);
  const type *given = call->given[0];
  int from = redistributed_from(call->op), to = redistributed_to(call->op), ranks = op_line(call->op).ranks;
  if (from >= 0 && given->rank == expected.rank &&
      shard_ceiling(given->dims[need_axis(call, from, given)], ranks) == expected.dims[from])
    expected.dims[from] = given->dims[from];
  if (to >= 0) expected.dims[to] = shard_ceiling(expected.dims[need_axis(call, to, &expected)], ranks);
  if (!type_equal(&expected, given))
    refuse(call, "%s, which cannot become %s", describe_operand(call, 0),
           describe_type(call->m->store, given));
}

void shape_of_all_gather(shape_call *call) {
  need_parts(call, call->given[0], operand(call, 0), op_line(call->op).ranks);
}

void shape_of_reduce_scatter(shape_call *call) {
  need_parts(call, operand(call, 0), call->given[0], op_line(call->op).ranks);
}

void shape_of_own_part(shape_call *call) {
  shape_of_reduce_scatter(call);
  need_multiple(call, call->given[0], "runs");
}

void shape_of_all_to_all(shape_call *call) {
  need_parts(call, operand(call, 0), call->given[0], 1);
  need_multiple(call, call->given[0], "ranks");
}

void shape_of_sum_replicas(shape_call *call) {
  const type *x = need_float(call, 0, 0);
  if (op_bool(call->op, "scatter")) need_multiple(call, x, "ranks");
}

void shape_of_short_shard(shape_call *call) {
  const type *x = operand(call, 0);
  int64_t size = op_int(call->op, "size");
  if (x->dims[need_axis(call, op_int(call->op, "axis"), x)] != shard_ceiling(size, op_line(call->op).ranks))
    refuse(call, "%s, which is no shard of %" PRId64 " along that axis", describe_operand(call, 0), size);
  call->results[0] = *x;
}
