#include "passes/costs/mesh_costs.h"

#include <math.h>

#include "ir/mesh_ops.h"
#include "passes/costs/profile_file.h"
#include "passes/mesh/replicas.h"

static double corrected(double estimate, double measured_whole, double estimated_whole) {
  return estimated_whole > 0 ? estimate * measured_whole / estimated_whole : estimate;
}

void apply_source_profile(arena *scratch, const module *m, op_costs *times, link_costs *link,
                          const program_origin *from, const char *path) {
  const op_costs *parts = estimate_ops(scratch, from->undivided);
  op_costs *estimated = arena_alloc(scratch, (size_t)from->source->op_count, sizeof *estimated);
  for (int i = 0; i < from->undivided->op_count; i++)
    add_op_costs(&estimated[from->undivided->ops[i].origin], parts[i]);
  op_costs *measured = arena_copy(scratch, estimated, (size_t)from->source->op_count, sizeof *measured);
  read_profile(scratch, path, from->source, measured, link);
  for (int i = 0; i < m->op_count; i++) {
    int origin = m->ops[i].origin;
    op_costs *t = &times[i];
    t->forward = corrected(t->forward, measured[origin].forward, estimated[origin].forward);
    t->backward_b = corrected(t->backward_b, measured[origin].backward_b, estimated[origin].backward_b);
    t->backward_w = corrected(t->backward_w, measured[origin].backward_w, estimated[origin].backward_w);
    t->opt = corrected(t->opt, measured[origin].opt, estimated[origin].opt);
  }
}

/* What collectives travel over: the hardware's links, or without that a ring of links like a pipeline's. */
typedef struct fabric {
  const hardware *hardware;
  link_costs link;
  const ps_layout *layout;
} fabric;

static gpu_group group_of(const fabric *f, grid_line line) {
  return (gpu_group){line.ranks, grid_stride(f->layout, line.axis)};
}

/* Each rank passes on one part of `bytes` for each other rank. */
static double ring_time(const fabric *f, grid_line line, double bytes) {
  if (f->hardware) return gather_time(f->hardware, group_of(f, line), bytes);
  return (line.ranks - 1) * (f->link.latency + bytes / line.ranks / f->link.bytes_per_microsecond);
}

/* A sum is sent straight to each peer, to keep its order. So it crosses the network once for each of them. */
static double sum_time(const fabric *f, grid_line line, double bytes) {
  return f->hardware ? exchange_time(f->hardware, group_of(f, line), bytes) : ring_time(f, line, bytes);
}

/* `bytes` are those of the larger buffer. An all-reduce is a reduce-scatter and then an all-gather. */
static double move_time(const fabric *f, grid_line line, double bytes, int from, int to) {
  if (from == SPREAD_WHOLE || from == SPREAD_FANNED) return 0;
  if (f->hardware && from >= 0 && to >= 0) return exchange_time(f->hardware, group_of(f, line), bytes);
  return from == SPREAD_PARTIAL ? (to < 0 ? 2 : 1) * sum_time(f, line, bytes) : ring_time(f, line, bytes);
}

static op_costs time_redistribute(const module *m, const fabric *f, const op *o, bool has_gradient) {
  int from = redistributed_from(o), to = redistributed_to(o);
  double bytes = fmax((double)type_bytes(arg_type(m, o, 0)), (double)type_bytes(result_type(m, o, 0)));
  double back = move_time(f, op_line(o), bytes, spread_of_gradient(to), spread_of_gradient(from));
  return (op_costs){.forward = move_time(f, op_line(o), bytes, from, to),
                    .backward_b = has_gradient ? back : 0};
}

void add_collective_times(const module *m, op_costs *times, const hardware *h, link_costs link,
                          const ps_layout *layout) {
  const fabric f = {h, link, layout};
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    op_costs *t = &times[i];
    if (o->kind == OP_REDISTRIBUTE) *t = time_redistribute(m, &f, o, t->backward_b + t->backward_w > 0);
    if (o->kind != OP_PARAM || t->opt <= 0) continue;
    grid_line replicas = replicas_of(o, layout);
    if (replicas.ranks == 1) continue;
    double bytes = (double)type_bytes(result_type(m, o, 0)), half = sum_time(&f, replicas, bytes);
    bool in_parts = updates_in_parts(m, o->first_result, layout);
    t->reduce_grad = (in_parts ? half : 2 * half) * (h ? h->overlap : 1);
    t->gather = half + (in_parts ? ring_time(&f, replicas, bytes) : half) - t->reduce_grad;
    t->opt = t->opt / (in_parts ? replicas.ranks : 1) + t->gather;
  }
}
