/* One sharding rule for each op that has any. */
#include <inttypes.h>

#include "ir/ops/geometry.h"
#include "passes/mesh/sharding.h"

/* Other labels are numbers of axes. */
enum { INNER = MAX_RANK + 1, ROWS, COLUMNS };

static const type *type_of(const shard_site *s, int tensor) {
  return tensor == THE_RESULT ? result_type(s->source, s->op, 0) : arg_type(s->source, s->op, tensor);
}

static bool is_last(const shard_site *s, int tensor, int axis) {
  return axis == type_of(s, tensor)->rank - 1;
}

int labelled_axis(const shard_site *site, int tensor, int64_t label, int otherwise) {
  const sharding_rule *rule = sharding_rule_of(site->op->kind);
  for (int axis = 0; rule->label && axis < type_of(site, tensor)->rank; axis++)
    if (rule->label(site, tensor, axis) == label) return axis;
  return otherwise;
}

/* Broadcasting counts axes from the end. */
static int64_t of_elementwise(const shard_site *s, int tensor, int axis) {
  return type_of(s, tensor)->dims[axis] == 1 ? NO_LABEL : type_of(s, tensor)->rank - axis;
}

static int64_t but_its_axis(const shard_site *s, int tensor, int axis) {
  return axis == op_axis(s->op, type_of(s, tensor)) ? NO_LABEL : axis;
}

static int64_t of_norm(const shard_site *s, int tensor, int axis) {
  return is_last(s, tensor, axis) ? NO_LABEL : axis;
}

static int64_t of_linear(const shard_site *s, int tensor, int axis) {
  if (tensor > 0) return axis == 0 ? COLUMNS : INNER;
  return !is_last(s, tensor, axis) ? axis : tensor == THE_RESULT ? COLUMNS : INNER;
}

static int64_t of_matmul(const shard_site *s, int tensor, int axis) {
  const type *t = type_of(s, tensor);
  bool has_rows = type_of(s, 0)->rank > 1, has_columns = type_of(s, 1)->rank > 1;
  int batch_axes = t->rank - (tensor == THE_RESULT ? has_rows + has_columns : 2);
  if (axis < batch_axes) return t->dims[axis] == 1 ? NO_LABEL : batch_axes - axis;
  if (tensor == THE_RESULT) return axis == batch_axes && has_rows ? ROWS : COLUMNS;
  if (t->rank == 1) return INNER;
  bool second = is_last(s, tensor, axis) != op_bool(s->op, tensor ? "transpose_b" : "transpose_a");
  if (tensor == 0) return second ? INNER : ROWS;
  return second ? COLUMNS : INNER;
}

static int64_t of_embedding(const shard_site *s, int tensor, int axis) {
  if (tensor == 0) return axis == 1 ? COLUMNS : INNER;
  if (tensor == THE_RESULT && is_last(s, tensor, axis)) return COLUMNS;
  return type_of(s, tensor)->dims[axis] % s->line.ranks ? NO_LABEL : axis; /* padding is no id */
}

static int64_t of_attention(__attribute__((unused)) const shard_site *s, __attribute__((unused)) int tensor,
                            int axis) {
  return axis == 1 ? NO_LABEL : axis;
}

/* Two axes that have as many elements before them are cut at the same places. */
static int64_t of_reshape(const shard_site *s, int tensor, int axis) {
  const type *t = type_of(s, tensor);
  return t->dims[axis] % s->line.ranks || !type_count(t) ? NO_LABEL : type_extent(t, 0, axis);
}

static int64_t of_transpose(const shard_site *s, int tensor, int axis) {
  return tensor == THE_RESULT ? transpose_source_axis(s->op, axis) : axis;
}

static bool reduces(const shard_site *s, int axis) {
  const attr *axes = op_attr(s->op, "axes");
  for (int i = 0; axes && i < axes->count; i++)
    if (axes->items[i].integer == axis || axes->items[i].integer == axis - type_of(s, 0)->rank) return true;
  return !axes;
}

static int64_t of_sum(const shard_site *s, int tensor, int axis) {
  if (tensor != THE_RESULT) return axis;
  if (op_bool(s->op, "keep")) return reduces(s, axis) ? NO_LABEL : axis;
  int kept = 0;
  while (reduces(s, kept) || axis-- > 0) kept++;
  return kept;
}

static int64_t of_cross_entropy(const shard_site *s, int tensor, int axis) {
  return tensor == 0 && is_last(s, tensor, axis) ? NO_LABEL : axis;
}

static int64_t of_redistribute(const shard_site *s, __attribute__((unused)) int tensor, int axis) {
  return axis == redistributed_from(s->op) || axis == redistributed_to(s->op) ? NO_LABEL : axis;
}

static op with(const shard_site *s, op header, attr added) {
  op_set_attr(s->out->store, &header, added);
  return header;
}

static const char *step_name(const shard_site *s, const char *step) {
  return arena_format(s->out->store, "%s@%s", s->source->values[s->op->first_result].name, step);
}

static int emit_embedding(shard_site *s) {
  op header = *s->op;
  if (s->result == SPREAD_PARTIAL)
    header = with(s, op_across(s->out->store, OP_OWN_ROWS, s->op, s->line), attr_int("size", s->size));
  return build_value(s->out, header, s->args, 2, s->name, NULL);
}

static int emit_attention(shard_site *s) {
  int64_t heads = op_int(s->op, "heads");
  if (s->result == 2 && heads % s->line.ranks)
    fail_at(module_context(s->out), op_location(s->source, s->op),
            "attention: its %" PRId64
            " heads do not divide among the %d ranks of --tp; choose a --tp that "
            "divides %" PRId64 ", or take the shard marks off the weights that feed it",
            heads, s->line.ranks, heads);
  op header = s->result == 2 ? with(s, *s->op, attr_int("heads", heads / s->line.ranks)) : *s->op;
  return build_value(s->out, header, s->args, 3, s->name, NULL);
}

static int emit_reshape(shard_site *s) {
  type local = local_type(type_of(s, THE_RESULT), s->result, s->line.ranks);
  op header = with(s, *s->op, attr_ints(s->out->store, "shape", local.dims, local.rank));
  return build_value(s->out, header, s->args, 1, s->name, NULL);
}

static int emit_mean(shard_site *s) {
  if (s->result != SPREAD_PARTIAL || !s->size) return build_value(s->out, *s->op, s->args, 1, s->name, NULL);
  int local = build_value(s->out, *s->op, s->args, 1, step_name(s, "local"), NULL);
  double share = (double)shard_ceiling(s->size, s->line.ranks) / (double)s->size;
  return build_value(s->out, with(s, op_like(OP_SCALE, s->op), attr_float("by", share)), VALUES(local),
                     s->name, NULL);
}

/* The mask goes by an element's index in the whole tensor, so each rank draws that mask and takes its part.
 */
static int emit_dropout(shard_site *s) {
  const type *whole = type_of(s, THE_RESULT);
  op draw = *s->op;
  if (!op_attr(&draw, "key"))
    draw = with(s, draw, attr_string("key", s->source->values[s->op->first_result].name));
  int mask = build_value(s->out, with(s, op_like(OP_CONSTANT, s->op), attr_int("value", 1)), NULL, 0,
                         step_name(s, "ones"), whole);
  mask = build_value(s->out, draw, VALUES(mask), step_name(s, "mask"), NULL);
  mask = add_redistribute(s->out, s->op, s->line, mask, whole, SPREAD_WHOLE, s->result,
                          step_name(s, "own_mask"));
  return build_value(s->out, op_like(OP_MUL, s->op), VALUES(s->args[0], mask), s->name, NULL);
}

const sharding_rule *sharding_rule_of(op_kind kind) {
  static const sharding_rule rules[OP_KIND_COUNT] = {
      [OP_LINEAR] = {of_linear, NULL, RULE_SUMS | RULE_PADDED | RULE_BIASED},
      [OP_MATMUL] = {of_matmul, NULL, RULE_SUMS | RULE_PADDED},
      [OP_ADD] = {of_elementwise, NULL, RULE_PADDED | RULE_ADDITIVE},
      [OP_SUB] = {of_elementwise, NULL, RULE_PADDED | RULE_ADDITIVE},
      [OP_MUL] = {of_elementwise, NULL, RULE_PADDED},
      [OP_DIV] = {of_elementwise, NULL, 0},
      [OP_SCALE] = {of_elementwise, NULL, RULE_PADDED},
      [OP_RELU] = {of_elementwise, NULL, RULE_PADDED},
      [OP_SILU] = {of_elementwise, NULL, RULE_PADDED},
      [OP_TANH] = {of_elementwise, NULL, RULE_PADDED},
      [OP_GELU] = {of_elementwise, NULL, RULE_PADDED},
      [OP_SIGMOID] = {of_elementwise, NULL, RULE_PADDED},
      [OP_EXP] = {of_elementwise, NULL, 0},
      [OP_LOG] = {of_elementwise, NULL, 0},
      [OP_ERF] = {of_elementwise, NULL, RULE_PADDED},
      [OP_POW] = {of_elementwise, NULL, 0},
      [OP_COMPARE] = {of_elementwise, NULL, 0},
      [OP_MASKED_FILL] = {of_elementwise, NULL, 0},
      [OP_SOFTMAX] = {but_its_axis, NULL, RULE_PADDED},
      [OP_LAYER_NORM] = {of_norm, NULL, 0},
      [OP_RMS_NORM] = {of_norm, NULL, 0},
      [OP_EMBEDDING] = {of_embedding, emit_embedding, RULE_SUMS | RULE_PADDED},
      [OP_ATTENTION] = {of_attention, emit_attention, RULE_PADDED},
      [OP_RESHAPE] = {of_reshape, emit_reshape, RULE_SIZED},
      [OP_TRANSPOSE] = {of_transpose, NULL, RULE_PADDED},
      [OP_SLICE] = {but_its_axis, NULL, RULE_PADDED},
      [OP_CONCAT] = {but_its_axis, NULL, RULE_PADDED},
      [OP_SUM] = {of_sum, NULL, RULE_SUMS | RULE_PADDED},
      [OP_MEAN] = {of_sum, emit_mean, RULE_SUMS | RULE_PADDED},
      [OP_CAST] = {of_elementwise, NULL, RULE_PADDED},
      [OP_STOP_GRADIENT] = {of_elementwise, NULL, RULE_PADDED},
      [OP_DROPOUT] = {of_elementwise, emit_dropout, RULE_PADDED | RULE_SIZED},
      [OP_CROSS_ENTROPY] = {of_cross_entropy, NULL, RULE_SUMS},
      [OP_REDISTRIBUTE] = {of_redistribute, NULL, 0},
      [OP_PACK_SHARD] = {but_its_axis, NULL, 0},
      [OP_UNPACK_SHARD] = {but_its_axis, NULL, 0},
  };
  return &rules[kind];
}
