/* Ops across the ranks of a mesh axis. */
#include <inttypes.h>

#include "ir/ops/rules.h"

static void check_stated_shard(shape_call *call) {
  if (op_attr(call->op, "shard")) need_axis(call, op_int(call->op, "shard"), &call->results[0]);
}

static void shape_of_reshard(shape_call *call) {
  shape_of_copy(call);
  check_stated_shard(call);
}

DEFINE_OP(RESHARD, "reshard", 1, 1, 1, .traits = TRAIT_MOVES, .attrs = ATTRS(OPTIONAL("shard", ATTR_INT, 0)),
          .infer = shape_of_reshard, .gradient = gradient_of_reshape);

static void shape_of_dist_reshape(shape_call *call) {
  shape_of_reshape(call);
  check_stated_shard(call);
}

DEFINE_OP(DIST_RESHAPE, "dist_reshape", 1, 1, 1, .traits = TRAIT_MOVES,
          .attrs = ATTRS(NEEDED("shape", ATTR_LIST), OPTIONAL("shard", ATTR_INT, 0)),
          .infer = shape_of_dist_reshape, .gradient = gradient_of_reshape);

static void shape_of_redistribute(shape_call *call) {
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

static void gradient_of_redistribute(backward_pass *b, int dy) {
  const op *o = &b->forward;
  int from = spread_of_gradient(redistributed_to(o)), to = spread_of_gradient(redistributed_from(o));
  give_op(b, 0, op_redistribute(b->m->store, o, op_line(o), from, to), VALUES(dy));
}

static int64_t labels_of_redistribute(const shard_site *s, __attribute__((unused)) int tensor, int axis) {
  return axis == redistributed_from(s->op) || axis == redistributed_to(s->op) ? NO_LABEL : axis;
}

DEFINE_OP(REDISTRIBUTE, "redistribute", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH | TRAIT_TYPED,
          .attrs = ATTRS(LINE_ATTRS, CHOICE("from", "whole|partial|fanned"), AXIS_ATTR("from_axis"),
                         CHOICE("to", "whole|partial|fanned"), AXIS_ATTR("to_axis")),
          .infer = shape_of_redistribute, .gradient = gradient_of_redistribute,
          .sharding = {labels_of_redistribute, NULL, 0});

static const attr_spec line_attrs[] = {LINE_ATTRS, {0}};

DEFINE_OP(ALL_REDUCE, "all_reduce", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH, .attrs = line_attrs,
          .infer = shape_of_copy);

static void need_parts(const shape_call *call, const type *whole, const type *part, int64_t parts) {
  int64_t count = type_count(whole);
  if (whole->dtype != part->dtype || count % parts || count / parts != type_count(part))
    refuse(call, "%s is not %" PRId64 " times %s", describe_type(call->m->store, whole), parts,
           describe_type(call->m->store, part));
}

static void shape_of_all_gather(shape_call *call) {
  need_parts(call, call->given[0], operand(call, 0), op_line(call->op).ranks);
}

DEFINE_OP(ALL_GATHER, "all_gather", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH | TRAIT_TYPED,
          .attrs = line_attrs, .infer = shape_of_all_gather);

static void shape_of_reduce_scatter(shape_call *call) {
  need_parts(call, operand(call, 0), call->given[0], op_line(call->op).ranks);
}

DEFINE_OP(REDUCE_SCATTER, "reduce_scatter", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH | TRAIT_TYPED,
          .attrs = line_attrs, .infer = shape_of_reduce_scatter);

static void need_multiple(const shape_call *call, const type *t, const char *key) {
  if (type_count(t) % op_int(call->op, key))
    refuse(call, "the elements of %s do not divide among %" PRId64 " %s", describe_type(call->m->store, t),
           op_int(call->op, key), key);
}

static void shape_of_all_to_all(shape_call *call) {
  need_parts(call, operand(call, 0), call->given[0], 1);
  need_multiple(call, call->given[0], "ranks");
}

DEFINE_OP(ALL_TO_ALL, "all_to_all", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH | TRAIT_TYPED,
          .attrs = line_attrs, .infer = shape_of_all_to_all);

static void shape_of_sum_replicas(shape_call *call) {
  const type *x = need_float(call, 0, 0);
  if (op_bool(call->op, "scatter")) need_multiple(call, x, "ranks");
}

DEFINE_OP(SUM_REPLICAS, "sum_replicas", 1, 1, 0, .traits = TRAIT_MOVES | TRAIT_MESH,
          .attrs = ATTRS(LINE_ATTRS, OPTIONAL("scatter", ATTR_BOOL, 0)), .infer = shape_of_sum_replicas);

static void shape_of_own_part(shape_call *call) {
  shape_of_reduce_scatter(call);
  need_multiple(call, call->given[0], "runs");
}

DEFINE_OP(OWN_PART, "own_part", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH | TRAIT_TYPED,
          .attrs = ATTRS(LINE_ATTRS, RANGED("runs", ATTR_INT, 1, 1, 1e15)), .infer = shape_of_own_part);

DEFINE_OP(FIRST_ONLY, "first_only", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH, .attrs = line_attrs,
          .infer = shape_of_copy);

static void shape_of_short_shard(shape_call *call) {
  const type *x = operand(call, 0);
  int64_t size = op_int(call->op, "size");
  if (x->dims[need_axis(call, op_int(call->op, "axis"), x)] != shard_ceiling(size, op_line(call->op).ranks))
    refuse(call, "%s, which is no shard of %" PRId64 " along that axis", describe_operand(call, 0), size);
  call->results[0] = *x;
}

static void gradient_of_pack_shard(backward_pass *b, int dy) {
  give_op(b, 0, backward_alike(b, b->forward.kind == OP_PACK_SHARD ? OP_UNPACK_SHARD : OP_PACK_SHARD),
          VALUES(dy));
}

DEFINE_OP(PACK_SHARD, "pack_shard", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH, .attrs = short_shard_attrs,
          .infer = shape_of_short_shard, .gradient = gradient_of_pack_shard,
          .sharding = {labels_but_its_axis, NULL, 0});

DEFINE_OP(UNPACK_SHARD, "unpack_shard", 1, 1, 1, .traits = TRAIT_MOVES | TRAIT_MESH,
          .attrs = short_shard_attrs, .infer = shape_of_short_shard, .gradient = gradient_of_pack_shard,
          .sharding = {labels_but_its_axis, NULL, 0});
