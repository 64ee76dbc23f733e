/* On one mesh, axes change one at a time. An axis can start or stop sharding a dimension only while no later
 * axis shards it, since those cut up its shards; so one that is in the way is gathered first. */
#include "ir/mesh/redistribution.h"

static const ps_placement replicate = {PS_REPLICATE, 0};

distribution distribution_reduced(const distribution *d) {
  distribution reduced = *d;
  for (int axis = 0; axis < d->mesh->axis_count; axis++)
    if (placement_is_partial(d->placements[axis])) reduced.placements[axis] = replicate;
  return reduced;
}

/* The members whose terms are reduced together, and how. */
typedef struct term_groups {
  int *least_rank; /* of each member's group */
  int terms, divisor;
  ps_reduction reduction;
} term_groups;

static term_groups group_terms(arena *a, const distribution *d) {
  const ps_mesh *mesh = d->mesh;
  term_groups groups = {arena_copy(a, mesh->ranks, (size_t)mesh->member_count, sizeof(int)), 1, 1, PS_SUM};
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    if (!placement_is_partial(d->placements[axis])) continue;
    groups.terms *= mesh->sizes[axis];
    if (d->placements[axis].kind == PS_PARTIAL_AVERAGE) groups.divisor *= mesh->sizes[axis];
    groups.reduction = placement_reduction(d->placements[axis]);
    for (int member = 0; member < mesh->member_count; member++) {
      int *first = &groups.least_rank[mesh_moved(mesh, member, axis, 0)];
      if (groups.least_rank[member] < *first) *first = groups.least_rank[member];
    }
    for (int member = 0; member < mesh->member_count; member++)
      groups.least_rank[member] = groups.least_rank[mesh_moved(mesh, member, axis, 0)];
  }
  return groups;
}

bool same_partial_terms(arena *a, const distribution *from, const distribution *to) {
  term_groups old = group_terms(a, from), wanted = group_terms(a, to);
  for (int member = 0; member < to->mesh->member_count; member++) {
    int before = mesh_member_of(from->mesh, to->mesh->ranks[member]);
    if (before == NO_MEMBER || old.least_rank[before] != wanted.least_rank[member]) return false;
  }
  return old.terms == wanted.terms && old.divisor == wanted.divisor && old.reduction == wanted.reduction;
}

static bool holds_new_slice(const distribution *from, const distribution *to, int member) {
  int64_t held_at[MAX_RANK], wanted_at[MAX_RANK];
  type held = distribution_slice(from, mesh_member_of(from->mesh, to->mesh->ranks[member]), held_at);
  type wanted = distribution_slice(to, member, wanted_at);
  for (int i = 0; i < wanted.rank && type_count(&wanted); i++)
    if (wanted_at[i] < held_at[i] || wanted_at[i] + wanted.dims[i] > held_at[i] + held.dims[i]) return false;
  return true;
}

typedef struct planner {
  arena *arena;
  redistribution_steps steps;
  distribution now;
} planner;

static bool needs_no_messages(const planner *p, const distribution *to) {
  for (int member = 0; member < to->mesh->member_count; member++)
    if (!holds_new_slice(&p->now, to, member)) return false;
  return same_partial_terms(p->arena, &p->now, to);
}

static void add_step(planner *p, redistribution_kind kind, int axis, const distribution *after) {
  p->steps.items = arena_grow(p->arena, p->steps.items, (size_t)p->steps.count, sizeof *p->steps.items);
  p->steps.items[p->steps.count++] = (redistribution_step){kind, axis, p->now, *after};
  p->now = *after;
}

/* Whether one step turns the first into the second; the others go by way of replicating. */
static bool is_one_step(ps_placement from, ps_placement to) {
  return !placement_is_partial(to) || from.kind == PS_REPLICATE ||
         (from.kind == PS_SHARD && to.kind == PS_PARTIAL_SUM);
}

static redistribution_kind kind_of_step(ps_placement from, ps_placement to) {
  if (placement_is_partial(from))
    return to.kind == PS_SHARD ? REDISTRIBUTE_REDUCE_SCATTER : REDISTRIBUTE_ALL_REDUCE;
  if (from.kind == PS_REPLICATE)
    return to.kind == PS_PARTIAL_SUM ? REDISTRIBUTE_FIRST_ONLY : REDISTRIBUTE_KEEP;
  if (to.kind == PS_PARTIAL_SUM) return REDISTRIBUTE_KEEP;
  return to.kind == PS_SHARD ? REDISTRIBUTE_ALL_TO_ALL : REDISTRIBUTE_ALL_GATHER;
}

static void change_axis(planner *p, int axis, ps_placement to) {
  if (!is_one_step(p->now.placements[axis], to)) change_axis(p, axis, replicate);
  distribution after = p->now;
  after.placements[axis] = to;
  redistribution_kind kind = kind_of_step(p->now.placements[axis], to);
  add_step(p, kind > REDISTRIBUTE_FIRST_ONLY && needs_no_messages(p, &after) ? REDISTRIBUTE_KEEP : kind, axis,
           &after);
}

/* Whether the axes before this one that shard its wanted dimension are those that are meant to. */
static bool has_final_parents(const distribution *now, const distribution *to, int axis) {
  ps_placement wanted = to->placements[axis];
  for (int outer = 0; wanted.kind == PS_SHARD && outer < axis; outer++)
    if (placement_shards(now->placements[outer], wanted.dim) !=
        placement_shards(to->placements[outer], wanted.dim))
      return false;
  return true;
}

static bool is_settled(const distribution *now, const distribution *to, int axis) {
  ps_placement a = now->placements[axis], b = to->placements[axis];
  return a.kind == b.kind && a.dim == b.dim && has_final_parents(now, to, axis);
}

static bool is_cut_further(const distribution *now, int axis, ps_placement p) {
  for (int inner = axis + 1; p.kind == PS_SHARD && inner < now->mesh->axis_count; inner++)
    if (placement_shards(now->placements[inner], p.dim)) return true;
  return false;
}

/* Steps that shrink the slices go first, and those that grow them last, so that less is moved. */
static int growth(ps_placement from, ps_placement to) {
  return 2 * ((from.kind == PS_SHARD) - (to.kind == PS_SHARD)) + placement_is_partial(from);
}

/* The best axis that can take its final placement now, or -1. */
static int choose_axis(const distribution *now, const distribution *to) {
  int best = -1;
  for (int axis = 0; axis < now->mesh->axis_count; axis++) {
    ps_placement from = now->placements[axis], wanted = to->placements[axis];
    if (is_settled(now, to, axis) || !has_final_parents(now, to, axis) || is_cut_further(now, axis, from) ||
        is_cut_further(now, axis, wanted))
      continue;
    if (best < 0 || growth(from, wanted) < growth(now->placements[best], to->placements[best])) best = axis;
  }
  return best;
}

static int last_unsettled_shard(const distribution *now, const distribution *to) {
  int axis = now->mesh->axis_count - 1;
  while (axis >= 0 && (now->placements[axis].kind != PS_SHARD || is_settled(now, to, axis))) axis--;
  return axis;
}

static void reach_on_mesh(planner *p, const distribution *to) {
  while (!needs_no_messages(p, to)) {
    int axis = choose_axis(&p->now, to);
    if (axis >= 0)
      change_axis(p, axis, to->placements[axis]);
    else
      change_axis(p, last_unsettled_shard(&p->now, to), replicate);
  }
  for (int axis = 0; axis < to->mesh->axis_count; axis++)
    if (!is_settled(&p->now, to, axis)) add_step(p, REDISTRIBUTE_KEEP, 0, to);
}

/* Reductions of different kinds do not commute, so the old ones end before the new begin. */
static bool mixes_reductions(arena *a, const distribution *from, const distribution *to) {
  term_groups old = group_terms(a, from), wanted = group_terms(a, to);
  return old.terms > 1 && wanted.terms > 1 && old.reduction != wanted.reduction;
}

redistribution_steps plan_redistribution(arena *a, const distribution *from, const distribution *to) {
  if (!type_equal(&from->whole, &to->whole))
    fail(a->context, PS_ERROR_USAGE, "redistributing keeps a tensor's type, but these are %s and %s",
         describe_type(a, &from->whole), describe_type(a, &to->whole));
  planner p = {a, {0}, *from};
  if (needs_no_messages(&p, to)) {
    add_step(&p, REDISTRIBUTE_KEEP, 0, to);
    return p.steps;
  }
  distribution leaving = distribution_reduced(from), arriving = distribution_reduced(to);
  if (!mesh_equal(from->mesh, to->mesh)) {
    reach_on_mesh(&p, &leaving);
    add_step(&p, needs_no_messages(&p, &arriving) ? REDISTRIBUTE_KEEP : REDISTRIBUTE_EXCHANGE, 0, &arriving);
  } else if (mixes_reductions(a, from, to)) {
    reach_on_mesh(&p, &arriving);
  }
  reach_on_mesh(&p, to);
  return p.steps;
}

static void write_steps(writer *out, redistribution_steps steps) {
  static const char *const names[REDISTRIBUTE_EXCHANGE] = {[REDISTRIBUTE_ALL_GATHER] = "all_gather",
                                                           [REDISTRIBUTE_ALL_REDUCE] = "all_reduce",
                                                           [REDISTRIBUTE_REDUCE_SCATTER] = "reduce_scatter",
                                                           [REDISTRIBUTE_ALL_TO_ALL] = "all_to_all"};
  for (const redistribution_step *step = steps.items; step != steps.items + steps.count; step++) {
    if (step->kind == REDISTRIBUTE_EXCHANGE)
      write_text(out, "send_recv between the meshes\n");
    else if (names[step->kind])
      write_format(out, "%s over %s\n", names[step->kind], step->before.mesh->names[step->axis]);
  }
}

ps_status ps_redistribute_explain(ps_context *context, const ps_distribution *from, const ps_distribution *to,
                                  const ps_output *output) {
  trap t;
  if (TRAP(context, &t)) {
    distribution before = distribution_read(context, from), after = distribution_read(context, to);
    redistribution_steps steps = plan_redistribution(&t.scratch, &before, &after);
    writer *out = writer_open(&t.scratch, output);
    write_steps(out, steps);
    writer_close(out);
  }
  return trap_close(&t);
}
