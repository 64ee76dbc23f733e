/* The collectives inside each job, in words. */
#include <math.h>

#include "ir/mesh_ops.h"
#include "passes/show/view.h"

enum { COLLECTIVE_KINDS = OP_SUM_REPLICAS - OP_ALL_REDUCE + 1 };

/* NULL where it has none. */
static const char *describe_collectives(arena *a, const module *m) {
  int64_t counts[GRID_AXES][COLLECTIVE_KINDS] = {{0}};
  double bytes[GRID_AXES][COLLECTIVE_KINDS] = {{0}};
  for (const op *o = m->ops; o != m->ops + m->op_count; o++) {
    if (!op_is_collective(o)) continue;
    op_kind kind = o->kind != OP_SUM_REPLICAS ? o->kind
                   : !op_bool(o, "scatter")   ? OP_ALL_REDUCE
                                              : OP_REDUCE_SCATTER;
    counts[op_line(o).axis][kind - OP_ALL_REDUCE]++;
    bytes[op_line(o).axis][kind - OP_ALL_REDUCE] +=
        (double)type_bytes(kind == OP_ALL_GATHER ? result_type(m, o, 0) : arg_type(m, o, 0));
  }
  writer out = {.arena = a};
  for (grid_axis axis = 0; axis < GRID_AXES; axis++)
    for (int k = 0; k < COLLECTIVE_KINDS; k++)
      if (counts[axis][k])
        write_format(&out, "%s%lld %s over %s (%s)", out.length ? ", " : "", (long long)counts[axis][k],
                     op_info_of(OP_ALL_REDUCE + k)->name, grid_axis_name(axis),
                     describe_bytes(a, (int64_t)fmin(bytes[axis][k], 0x1p62)));
  return out.length ? writer_text(&out) : NULL;
}

void write_collectives_text(writer *out, const plan_view *view) {
  const ps_plan *plan = view->plan;
  write_format(
      out, "R reduce_grad; each rank is %d processes (dp %d, tp %d), whose jobs hold these collectives:\n",
      layout_grid_size(&plan->layout), plan->layout.dp, plan->layout.tp);
  for (const rank_plan *rank = plan->ranks; rank != plan->ranks + plan->rank_count; rank++)
    for (const sub_program *p = rank->programs; p != rank->programs + rank->program_count; p++) {
      const char *held = describe_collectives(view->arena, p->body);
      if (held) write_format(out, "  stage %d %s: %s\n", p->stage, job_type_name(p->type), held);
    }
}

void write_collectives_json(writer *out, const plan_view *view) {
  const ps_plan *plan = view->plan;
  int listed = 0;
  write_text(out, "{");
  for (const rank_plan *rank = plan->ranks; rank != plan->ranks + plan->rank_count; rank++)
    for (const sub_program *p = rank->programs; p != rank->programs + rank->program_count; p++) {
      const char *held = describe_collectives(view->arena, p->body);
      if (held)
        write_format(out, "%s\"%d/%s\": \"%s\"", listed++ ? ", " : "", p->stage, job_type_name(p->type),
                     held);
    }
  write_text(out, "}");
}
