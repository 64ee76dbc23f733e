/* Expert parallelism. Axis 0 of a parameter marked `experts` is divided among the replicas. An op that uses
 * one runs where the experts are: each replica's [experts, capacity, ...] goes there by all-to-all, as
 * [experts / dp, dp * capacity, ...], and stays away for as long as ops treat each expert's rows one by one.
 */
#include "passes/mesh/spread_experts.h"

#include <inttypes.h>

#include "ir/ops/sharding.h"

typedef struct whereabouts {
  int home, away; /* NO_VALUE where it has no such form yet */
  bool is_expert; /* an expert's parameter, or made of those alone; it is only ever away */
  bool is_common; /* the same on every replica */
} whereabouts;

typedef struct spreader {
  arena *scratch;
  const module *m;
  module *out;
  grid_line line;
  whereabouts *values;
  int *map;
} spreader;

static const char *away_name(const spreader *s, int v) {
  return arena_format(s->out->store, "%s@away", s->m->values[v].name);
}

/* The replicas' rows side by side: a tensor that is sharded on axis 1 at home, and on axis 0 away. */
static type all_rows(const spreader *s, int v) {
  type t = *value_type(s->m, v);
  if (!s->values[v].is_expert) t.dims[1] *= s->line.ranks;
  return t;
}

static int form_of(const spreader *s, const op *user, int v, bool away) {
  whereabouts *w = &s->values[v];
  int *form = away ? &w->away : &w->home;
  if (*form != NO_VALUE) return *form;
  type whole = all_rows(s, v);
  return *form = add_redistribute(s->out, user, s->line, away ? w->home : w->away, &whole, away, !away,
                                  away ? away_name(s, v) : s->m->values[v].name);
}

static void divide_experts(const spreader *s, const op *o) {
  const value *whole = &s->m->values[o->first_result];
  int64_t experts = declared_whole(o, whole->type).dims[0];
  if (!whole->type->dims[0])
    fail_at(s->scratch->context, op_location(s->m, o),
            "param: %%%s has no experts for --dp to divide; its first axis counts them", whole->name);
  if (whole->type->dims[0] % s->line.ranks || experts % whole->type->dims[0])
    fail_at(s->scratch->context, op_location(s->m, o),
            "param: the %" PRId64 " experts of %%%s do not divide among the %d replicas of --%s%s", experts,
            whole->name, s->line.ranks, grid_axis_name(s->line.axis),
            declared_spread(o, AXIS_TP) == 0 ? " and the ranks of --tp" : "");
  op header = *o;
  type local = local_type(whole->type, 0, s->line.ranks);
  declare_spread(s->out->store, &header, whole->type, s->line.axis, 0);
  s->values[o->first_result] =
      (whereabouts){NO_VALUE, build_value(s->out, header, NULL, 0, whole->name, &local), true, false};
}

/* The axis of argument k that becomes this axis of the result, or -1. */
static int matching_axis(const spreader *s, const op *o, int k, int axis) {
  shard_site site = {.source = s->m, .op = o, .line = s->line};
  int64_t label = op_info_of(o->kind)->sharding.label(&site, THE_RESULT, axis);
  return label == NO_LABEL ? -1 : labelled_axis(&site, k, label, -1);
}

/* Whether all experts use the argument alike, so that each replica's own copy serves. */
static bool serves_all(const spreader *s, const op *o, int k) {
  return s->values[op_args(s->m, o)[k]].is_common && matching_axis(s, o, k, 0) < 0;
}

static bool brings_rows(const spreader *s, const op *o, int k) {
  return !s->values[op_args(s->m, o)[k]].is_expert && !serves_all(s, o, k);
}

/* False for an op on parameters alone. */
static bool has_rows(const spreader *s, const op *o) {
  for (int k = 0; k < o->arg_count; k++)
    if (brings_rows(s, o, k)) return true;
  return false;
}

/* Each argument must have the experts on axis 0 and the rows on axis 1, or lack them. */
static bool can_run_away(const spreader *s, const op *o) {
  const sharding_rule *rule = &op_info_of(o->kind)->sharding;
  if (!rule->label || (rule->traits & RULE_SIZED) || !result_type(s->m, o, 0)->rank) return false;
  bool rows = has_rows(s, o);
  if (rows && result_type(s->m, o, 0)->rank < 2) return false;
  for (int k = 0; k < o->arg_count; k++) {
    if (!serves_all(s, o, k) && matching_axis(s, o, k, 0) != 0) return false;
    if (rows && matching_axis(s, o, k, 1) != (brings_rows(s, o, k) ? 1 : -1)) return false;
  }
  return true;
}

static void run_away(const spreader *s, const op *o) {
  int *args = arena_ints(s->scratch, (size_t)o->arg_count, NO_VALUE), v = o->first_result;
  for (int k = 0; k < o->arg_count; k++) args[k] = form_of(s, o, op_args(s->m, o)[k], !serves_all(s, o, k));
  s->values[v] = (whereabouts){NO_VALUE, NO_VALUE, !has_rows(s, o), false};
  type whole = all_rows(s, v), local = local_type(&whole, 0, s->line.ranks);
  s->values[v].away = build_value(s->out, *o, args, o->arg_count, away_name(s, v), &local);
}

static void run_at_home(const spreader *s, const op *o) {
  bool common = o->kind != OP_INPUT && !op_draws(o) && o->kind != OP_OPAQUE;
  for (int k = 0; k < o->arg_count; k++) {
    int v = op_args(s->m, o)[k];
    if (s->values[v].is_expert && o->kind == OP_REDISTRIBUTE)
      fail_at(
          s->scratch->context, op_location(s->m, o),
          "--tp would have to move the experts of %%%s, which --dp has divided; mark all the parameters of "
          "these experts {shard = 0}, or none",
          s->m->values[v].name);
    if (s->values[v].is_expert)
      fail_at(s->scratch->context, op_location(s->m, o),
              "%s: %%%s is divided by experts among the %d replicas of --dp, so it may only meet "
              "[experts, capacity, ...] tensors, both sizes above 1, in ops such as matmul and add",
              o->name, s->m->values[v].name, s->line.ranks);
    s->map[v] = form_of(s, o, v, false);
    common &= s->values[v].is_common;
  }
  module_copy_op(s->out, s->m, o, s->map);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++)
    s->values[v] = (whereabouts){s->map[v], NO_VALUE, false, common};
}

static bool holds_experts(const op *o) { return o->kind == OP_PARAM && op_bool(o, "experts"); }

static void place_op(const spreader *s, const op *o) {
  bool drawn_away = false;
  for (int k = 0; k < o->arg_count; k++) drawn_away |= s->values[op_args(s->m, o)[k]].home == NO_VALUE;
  if (holds_experts(o))
    divide_experts(s, o);
  else if (drawn_away && can_run_away(s, o))
    run_away(s, o);
  else
    run_at_home(s, o);
}

bool has_experts(const module *m) {
  for (int i = 0; i < m->op_count; i++)
    if (holds_experts(&m->ops[i])) return true;
  return false;
}

module *spread_experts(arena *store, const module *m, const ps_layout *layout) {
  arena *scratch = arena_new(store);
  spreader s = {.scratch = scratch,
                .m = m,
                .out = module_derive(store, m),
                .line = layout_line(layout, layout_divides_dp(layout) ? AXIS_EP : AXIS_DP)};
  s.values = arena_alloc(scratch, (size_t)m->value_count, sizeof *s.values);
  s.map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  for (int i = 0; i < m->op_count; i++) place_op(&s, &m->ops[i]);
  arena_free(scratch);
  return s.out;
}
