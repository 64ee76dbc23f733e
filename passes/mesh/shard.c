/* Tensor parallelism: turns a forward program into the one that each of the tp ranks runs. Spreads start at
 * the marked parameters and follow the ops' rules. A value is moved only when an op needs it otherwise, and
 * once for all such ops, which is what gives a transformer block two all-reduces each way. */
#include "passes/mesh/shard.h"

#include <inttypes.h>
#include <string.h>

#include "ir/ops/sharding.h"

/* The forms that a value of the undivided program has so far; NO_VALUE where it lacks one. */
typedef struct forms {
  int own, spread; /* as it was made */
  int whole, fanned;
  int *shards; /* for each axis; or NULL */
} forms;

typedef struct sharder {
  arena *scratch;
  const module *m;
  module *out;
  grid_line line;
  forms *forms;
  int *map;
  bool divides_sequences;
  bool has_warned; /* of a dist_reshape; to quote a line takes a pass over the text */
} sharder;

static bool is_parameter(const sharder *s, int v) { return value_op(s->m, v)->kind == OP_PARAM; }

static bool is_padded(const sharder *s, int v, int spread) {
  return spread >= 0 && value_type(s->m, v)->dims[spread] % s->line.ranks != 0;
}

/* The whole value keeps the name, which output files and dropout go by; but a parameter's is its shard's. */
static const char *form_name(const sharder *s, int v, int spread) {
  const char *name = s->m->values[v].name;
  if (spread >= 0) return arena_format(s->out->store, "%s@shard%d", name, spread);
  if (spread == SPREAD_WHOLE)
    return is_parameter(s, v) ? arena_format(s->out->store, "%s@whole", name) : name;
  return arena_format(s->out->store, "%s@%s", name, spread == SPREAD_PARTIAL ? "partial" : "fanned");
}

static void set_own(const sharder *s, int v, int own, int spread) {
  s->forms[v] = (forms){own, spread, spread == SPREAD_WHOLE ? own : NO_VALUE, NO_VALUE, NULL};
}

static int add_packing(const sharder *s, const op *user, op_kind kind, int v, int local, int axis) {
  op header = op_across(s->out->store, kind, user, s->line);
  op_set_attr(s->out->store, &header, attr_int("axis", axis));
  op_set_attr(s->out->store, &header, attr_int("size", value_type(s->m, v)->dims[axis]));
  const char *name = arena_format(s->out->store, "%s@padded%d", s->m->values[v].name, s->out->value_count);
  return build_value(s->out, header, VALUES(local), name, NULL);
}

/* A parameter's buffer holds its shard densely, as files do, so a short one may have to be laid out first. */
static int own_form(const sharder *s, const op *user, int v) {
  forms *f = &s->forms[v];
  if (value_op(s->out, f->own)->kind == OP_PARAM && is_padded(s, v, f->spread) &&
      type_extent(value_type(s->m, v), 0, f->spread) > 1)
    f->own = add_packing(s, user, OP_UNPACK_SHARD, v, f->own, f->spread);
  return f->own;
}

static int *slot_for(const sharder *s, forms *f, int spread) {
  if (spread < 0) return spread == SPREAD_WHOLE ? &f->whole : &f->fanned;
  if (!f->shards) f->shards = arena_ints(s->scratch, MAX_RANK, NO_VALUE);
  return &f->shards[spread];
}

static int form_of(const sharder *s, const op *user, int v, int spread) {
  forms *f = &s->forms[v];
  if (spread == f->spread) return own_form(s, user, v);
  int *slot = slot_for(s, f, spread);
  if (*slot != NO_VALUE) return *slot;
  bool from_whole = f->whole != NO_VALUE || (f->spread == SPREAD_PARTIAL && spread == SPREAD_FANNED);
  int from = from_whole ? SPREAD_WHOLE : f->spread;
  return *slot = add_redistribute(s->out, user, s->line, form_of(s, user, v, from), value_type(s->m, v), from,
                                  spread, form_name(s, v, spread));
}

static int stated_spread(const sharder *s, const op *o) {
  if (s->line.ranks == 1 || !op_attr(o, "shard")) return SPREAD_WHOLE;
  int64_t axis = op_int(o, "shard");
  return (int)(axis < 0 ? axis + result_type(s->m, o, 0)->rank : axis);
}

static void divide_parameter(const sharder *s, const op *o, int spread) {
  op header = *o;
  const value *whole = &s->m->values[o->first_result];
  type local = local_type(whole->type, spread, s->line.ranks);
  declare_spread(s->out->store, &header, whole->type, AXIS_TP, spread);
  set_own(s, o->first_result, build_value(s->out, header, NULL, 0, whole->name, &local), spread);
}

static void copy_whole(const sharder *s, const op *o) {
  for (int k = 0; k < o->arg_count; k++)
    s->map[op_args(s->m, o)[k]] = form_of(s, o, op_args(s->m, o)[k], SPREAD_WHOLE);
  module_copy_op(s->out, s->m, o, s->map);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++)
    set_own(s, v, s->map[v], SPREAD_WHOLE);
}

static void reshape_locally(const sharder *s, const op *o, int x, int spread) {
  type local = local_type(result_type(s->m, o, 0), spread, s->line.ranks);
  op header = op_like(OP_RESHAPE, o);
  op_set_attr(s->out->store, &header, attr_ints(s->out->store, "shape", local.dims, local.rank));
  set_own(s, o->first_result,
          build_value(s->out, header, VALUES(x), form_name(s, o->first_result, spread), NULL), spread);
}

/* Where this op has just made the form, that is its result; else it needs a copy, to carry its name. */
static void place_reshard(const sharder *s, const op *o) {
  int spread = stated_spread(s, o), first_new = s->out->value_count;
  int moved = form_of(s, o, op_args(s->m, o)[0], spread);
  if (moved >= first_new && spread >= 0)
    set_own(s, o->first_result, moved, spread);
  else
    reshape_locally(s, o, moved, spread);
}

/* How many of the tensor's elements the rank holds. */
static int64_t count_on(const type *whole, int spread, int ranks, int rank) {
  type local = *whole;
  int64_t start = 0;
  if (spread >= 0) narrow_to_shard(&start, &local.dims[spread], ranks, rank);
  return type_count(&local);
}

static void place_dist_reshape(sharder *s, const op *o) {
  int x = op_args(s->m, o)[0], to = stated_spread(s, o), ranks = s->line.ranks;
  int from = s->forms[x].spread == SPREAD_PARTIAL ? SPREAD_WHOLE : s->forms[x].spread;
  const type *before = value_type(s->m, x), *after = result_type(s->m, o, 0);
  for (int rank = 0; rank < ranks; rank++)
    if (count_on(before, from, ranks, rank) != count_on(after, to, ranks, rank))
      fail_at(s->scratch->context, op_location(s->m, o),
              "dist_reshape: rank %d of --tp %d holds %" PRId64
              " elements of %%%s (%s), but would hold %" PRId64
              " of %s; change shard, or reshard the argument first",
              rank, ranks, count_on(before, from, ranks, rank), s->m->values[x].name,
              describe_type(s->scratch, before), count_on(after, to, ranks, rank),
              describe_type(s->scratch, after));
  bool same_cuts = from < 0 || to < 0 || type_extent(before, 0, from) == type_extent(after, 0, to);
  if (!same_cuts && !s->has_warned)
    notify(
        s->scratch->context, PS_WARNING, op_location(s->m, o),
        "dist_reshape: the shards are cut at other places than the argument's, so the order of the elements "
        "depends on --tp; only the first such op is named");
  s->has_warned |= !same_cuts;
  bool repacks = !same_cuts && is_padded(s, x, from);
  int local = form_of(s, o, x, from);
  reshape_locally(s, o, repacks ? add_packing(s, o, OP_PACK_SHARD, x, local, from) : local, to);
  forms *f = &s->forms[o->first_result];
  if (repacks) f->own = add_packing(s, o, OP_UNPACK_SHARD, o->first_result, f->own, to);
}

/* The label of the largest sharded argument that allows any, a parameter before all: that one stays put. */
static int64_t choose_label(const sharder *s, shard_site *site) {
  const sharding_rule *rule = &op_info_of(site->op->kind)->sharding;
  int64_t chosen = NO_LABEL, heaviest = -1;
  for (int k = 0; rule->label && k < site->op->arg_count; k++) {
    int v = op_args(s->m, site->op)[k], spread = s->forms[v].spread;
    if (spread < 0 || (is_padded(s, v, spread) && !(rule->traits & RULE_PADDED))) continue;
    int64_t label = rule->label(site, k, spread);
    int64_t weight = type_bytes(value_type(s->m, v)) + (is_parameter(s, v) ? MAX_TENSOR_BYTES : 0);
    if (label == NO_LABEL || weight <= heaviest) continue;
    int result = labelled_axis(site, THE_RESULT, label, SPREAD_PARTIAL);
    if (result == SPREAD_PARTIAL && !(rule->traits & RULE_SUMS)) continue;
    chosen = label;
    heaviest = weight;
    site->result = result;
    site->size = value_type(s->m, v)->dims[spread];
  }
  return chosen;
}

/* Padding is zeroed before it can be summed; a parameter's is zero, and in a product it gets no gradient to
 * change that. */
static int local_argument(const sharder *s, const shard_site *site, int k, int64_t label) {
  int v = op_args(s->m, site->op)[k], spread = labelled_axis(site, k, label, SPREAD_FANNED);
  int local = form_of(s, site->op, v, spread);
  if (site->result != SPREAD_PARTIAL || !is_padded(s, v, spread) ||
      (op_info_of(site->op->kind)->sharding.traits & RULE_MASKS) ||
      (is_parameter(s, v) && site->op->arg_count > 1))
    return local;
  local = add_packing(s, site->op, OP_PACK_SHARD, v, local, spread);
  return add_packing(s, site->op, OP_UNPACK_SHARD, v, local, spread);
}

static void add_local_op(const sharder *s, shard_site *site, int arg_count) {
  const op *o = site->op;
  const char **names = arena_alloc(s->scratch, o->result_count, sizeof *names);
  const type **types = arena_alloc(s->scratch, o->result_count, sizeof *types);
  for (int i = 0; i < o->result_count; i++) {
    type local = local_type(result_type(s->m, o, i), site->result, s->line.ranks);
    names[i] = form_name(s, o->first_result + i, site->result);
    types[i] = module_type(s->out, &local);
  }
  site->name = names[0];
  const sharding_rule *rule = &op_info_of(o->kind)->sharding;
  int first = rule->emit
                  ? rule->emit(site)
                  : build_op(s->out, &(op_draft){*o, site->args, arg_count, names, o->result_count, types});
  for (int i = 0; i < o->result_count; i++) set_own(s, o->first_result + i, first + i, site->result);
}

/* Where a partial sum goes: with sequence parallelism to shards of the axis before its width, and else whole.
 * Experts' rows stay whole, since it is along them that they travel. */
static int summed_spread(const sharder *s, int v) {
  const type *t = value_type(s->m, v);
  const op *maker = value_op(s->m, v);
  if (!s->divides_sequences || t->rank < 2 || is_padded(s, v, t->rank - 2)) return SPREAD_WHOLE;
  for (int k = 0; k < maker->arg_count; k++)
    if (is_parameter(s, op_args(s->m, maker)[k]) &&
        op_bool(value_op(s->m, op_args(s->m, maker)[k]), "experts"))
      return SPREAD_WHOLE;
  return t->rank - 2;
}

static void scatter_partial_sums(const sharder *s, const op *o) {
  for (int k = 0; k < o->arg_count; k++) {
    int v = op_args(s->m, o)[k];
    if (s->forms[v].spread != SPREAD_PARTIAL || s->forms[v].whole != NO_VALUE) continue;
    int spread = summed_spread(s, v);
    if (spread >= 0) set_own(s, v, form_of(s, o, v, spread), spread);
  }
}

static void add_bias(const sharder *s, const op *o) {
  int spread = summed_spread(s, o->first_result);
  const value *y = &s->m->values[o->first_result];
  int sum = add_redistribute(s->out, o, s->line, s->forms[o->first_result].own, y->type, SPREAD_PARTIAL,
                             spread, arena_format(s->out->store, "%s@unbiased", y->name));
  int bias = form_of(s, o, op_args(s->m, o)[2], spread < 0 ? SPREAD_WHOLE : SPREAD_FANNED);
  const char *name = form_name(s, o->first_result, spread);
  set_own(s, o->first_result, build_value(s->out, op_like(OP_ADD, o), VALUES(sum, bias), name, NULL), spread);
}

static bool adds_partial_sums(const sharder *s, const op *o) {
  for (int k = 0; k < o->arg_count; k++) {
    const forms *f = &s->forms[op_args(s->m, o)[k]];
    if (f->spread != SPREAD_PARTIAL || f->whole != NO_VALUE) return false;
  }
  return op_info_of(o->kind)->sharding.traits & RULE_ADDITIVE;
}

static void place_by_rule(const sharder *s, const op *o) {
  shard_site site = {.source = s->m, .op = o, .line = s->line, .out = s->out, .result = SPREAD_PARTIAL};
  if (op_info_of(o->kind)->sharding.label && !adds_partial_sums(s, o)) scatter_partial_sums(s, o);
  int64_t label = choose_label(s, &site);
  if (label == NO_LABEL && !adds_partial_sums(s, o)) {
    copy_whole(s, o);
    return;
  }
  bool late_bias = (op_info_of(o->kind)->sharding.traits & RULE_BIASED) && o->arg_count == 3 &&
                   site.result == SPREAD_PARTIAL;
  int count = o->arg_count - late_bias, *args = arena_ints(s->scratch, (size_t)count, NO_VALUE);
  for (int k = 0; k < count; k++)
    args[k] = label == NO_LABEL ? s->forms[op_args(s->m, o)[k]].own : local_argument(s, &site, k, label);
  site.args = args;
  add_local_op(s, &site, count);
  if (late_bias) add_bias(s, o);
}

static void place_op(sharder *s, const op *o) {
  if (o->kind == OP_PARAM && stated_spread(s, o) >= 0)
    divide_parameter(s, o, stated_spread(s, o));
  else if (o->kind == OP_RESHARD)
    place_reshard(s, o);
  else if (o->kind == OP_DIST_RESHAPE)
    place_dist_reshape(s, o);
  else
    place_by_rule(s, o);
}

static bool states_a_spread(const op *o) {
  return o->kind == OP_RESHARD || o->kind == OP_DIST_RESHAPE || (o->kind == OP_PARAM && op_attr(o, "shard"));
}

bool needs_sharding(const module *m, const ps_layout *layout) {
  bool marked = false, needed = false;
  for (const op *o = m->ops; o != m->ops + m->op_count; o++) {
    if ((o->traits & TRAIT_MESH) || (o->kind == OP_PARAM && op_attr(o, "whole")))
      fail_at(module_context(m), op_location(m, o),
              "%s: this is one shard's program; give the undivided one, and mark it with shard or reshard",
              o->name);
    marked |= states_a_spread(o);
    needed |= states_a_spread(o) && (layout->tp > 1 || o->kind != OP_PARAM);
  }
  if (layout->tp > 1 && !marked)
    notify(module_context(m), PS_WARNING, (location){.source = m->source},
           "no parameter is marked {shard = 0} or {shard = 1}, so all %d ranks of --tp do the same work",
           layout->tp);
  return needed;
}

module *shard(arena *store, const module *m, const ps_layout *layout) {
  arena *scratch = arena_new(store);
  sharder s = {scratch,
               m,
               module_derive(store, m),
               layout_line(layout, AXIS_TP),
               arena_alloc(scratch, (size_t)m->value_count, sizeof *s.forms),
               arena_ints(scratch, (size_t)m->value_count, NO_VALUE),
               layout->sequence_parallel && layout->tp > 1,
               false};
  for (int i = 0; i < m->op_count; i++) place_op(&s, &m->ops[i]);
  arena_free(scratch);
  return s.out;
}
