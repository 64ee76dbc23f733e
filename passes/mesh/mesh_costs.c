#include "passes/mesh/mesh_costs.h"

#include "ir/mesh/mesh_ops.h"
#include "passes/mesh/replicas.h"
#include "passes/planner/profile_file.h"

static double corrected(double estimate, double measured_whole, double estimated_whole) {
  return estimated_whole > 0 ? estimate * measured_whole / estimated_whole : estimate;
}

void apply_undivided_profile(arena *scratch, op_loads *loads, const module *undivided, const char *path) {
  const op_costs *estimated = estimate_ops(scratch, undivided);
  op_costs *measured = arena_copy(scratch, estimated, (size_t)undivided->op_count, sizeof *measured);
  read_profile(scratch, path, undivided, measured, &loads->link);
  for (int i = 0; i < loads->m->op_count; i++) {
    int origin = loads->m->ops[i].origin;
    op_costs *t = &loads->times[i];
    t->forward = corrected(t->forward, measured[origin].forward, estimated[origin].forward);
    t->backward_b = corrected(t->backward_b, measured[origin].backward_b, estimated[origin].backward_b);
    t->backward_w = corrected(t->backward_w, measured[origin].backward_w, estimated[origin].backward_w);
    t->opt = corrected(t->opt, measured[origin].opt, estimated[origin].opt);
  }
}

/* Each rank passes on one part of `bytes` for each other rank. */
static double ring_time(link_costs link, int ranks, double bytes) {
  return (ranks - 1) * (link.latency + bytes / ranks / link.bytes_per_microsecond);
}

/* `bytes` are those of the larger buffer. An all-reduce is a reduce-scatter and then an all-gather. */
static double move_time(link_costs link, int ranks, double bytes, int from, int to) {
  if (from == SPREAD_WHOLE || from == SPREAD_FANNED) return 0;
  return (from == SPREAD_PARTIAL && to < 0 ? 2 : 1) * ring_time(link, ranks, bytes);
}

static op_costs time_redistribute(const op_loads *loads, const op *o, bool has_gradient) {
  int from = redistributed_from(o), to = redistributed_to(o), ranks = op_line(o).ranks;
  double bytes =
      fmax((double)type_bytes(arg_type(loads->m, o, 0)), (double)type_bytes(result_type(loads->m, o, 0)));
  double back = move_time(loads->link, ranks, bytes, spread_of_gradient(to), spread_of_gradient(from));
  return (op_costs){.forward = move_time(loads->link, ranks, bytes, from, to),
                    .backward_b = has_gradient ? back : 0};
}

void add_collective_times(op_loads *loads, const ps_layout *layout) {
  for (int i = 0; i < loads->m->op_count; i++) {
    const op *o = &loads->m->ops[i];
    op_costs *t = &loads->times[i];
    if (o->kind == OP_REDISTRIBUTE) *t = time_redistribute(loads, o, t->backward_b + t->backward_w > 0);
    if (o->kind != OP_PARAM || t->opt <= 0 || declared_spread(o, AXIS_DP) >= 0) continue;
    double half = ring_time(loads->link, layout->dp, (double)type_bytes(result_type(loads->m, o, 0)));
    bool in_parts = updates_in_parts(loads->m, o->first_result, layout);
    t->reduce_grad = in_parts ? half : 2 * half;
    if (in_parts) t->opt = t->opt / layout->dp + half;
  }
}
