#include "passes/compile/stages.h"

#include <stdlib.h>
#include <string.h>

#include "ir/mesh_ops.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/autodiff/recompute.h"
#include "passes/autodiff/remake.h"
#include "passes/compile/prove.h"
#include "passes/mesh/lower_redistributes.h"
#include "passes/precision/working_copies.h"
#include "passes/split/messages.h"
#include "passes/split/roles.h"
#include "passes/split/split.h"

static void split_rank(ps_plan *plan, rank_plan *rank, module *m) {
  int *stages = arena_ints(m->tables, (size_t)m->op_count, NO_STAGE);
  for (int i = 0; i < m->op_count; i++) stages[i] = m->ops[i].stage;
  split_into_programs(plan, rank, m,
                      assign_parts(m->tables, plan, rank, m, find_roles(m->tables, m), stages));
  module_release(m);
}

/* For each source op, the stage on which a gradient passes through it; or NO_STAGE. */
static int *find_differentiated(arena *a, const module *m, int *count) {
  *count = 0;
  for (int i = 0; i < m->op_count; i++)
    if (m->ops[i].origin >= *count) *count = m->ops[i].origin + 1;
  int *stages = arena_ints(a, (size_t)*count, NO_STAGE);
  const bool *flows = find_gradient_flow(a, m);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++)
    if (o->origin != NO_OP && o->arg_count && o->result_count && flows[o->first_result])
      stages[o->origin] = o->stage;
  return stages;
}

static int by_number(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* An op such as `add` hands its gradient on as it is, and so leaves no op in the backward pass. */
static void complete_source_ops(ps_plan *plan, const int *differentiated, int count) {
  for (int i = 0; i < count; i++)
    for (job_type t = JOB_BACKWARD; differentiated[i] != NO_STAGE && t <= JOB_BACKWARD_B; t++) {
      int index = plan_program_index(plan, (job){.type = t, .stage = differentiated[i]});
      if (index < 0) continue;
      sub_program *p = &plan->ranks[plan->stage_rank[differentiated[i]]].programs[index];
      p->source_ops = arena_grow(plan->arena, p->source_ops, (size_t)p->source_op_count, sizeof i);
      p->source_ops[p->source_op_count++] = i;
    }
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++)
    for (sub_program *p = rank->programs; p < rank->programs + rank->program_count; p++) {
      int listed = p->source_op_count;
      if (listed) qsort(p->source_ops, (size_t)listed, sizeof listed, by_number);
      p->source_op_count = 0;
      for (int i = 0; i < listed; i++)
        if (!i || p->source_ops[i] != p->source_ops[i - 1])
          p->source_ops[p->source_op_count++] = p->source_ops[i];
    }
}

void compile_stages(ps_plan *plan, module *m, const bool *recomputes) {
  arena *store = plan->arena, *scratch = arena_new(store);
  int source_ops;
  const int *differentiated = find_differentiated(scratch, m, &source_ops);
  m = module_replace(m, differentiate(store, m, &plan->layout));
  m = remake_values(store, m, &plan->layout);
  if (memchr(recomputes, true, (size_t)plan->stage_count))
    m = module_replace(m, recompute(store, m, recomputes));
  m = add_working_copies(store, m);
  if (layout_grid_size(&plan->layout) > 1) m = module_replace(m, lower_redistributes(store, m));
  module **ranks = insert_messages(store, m, plan);
  module_release(m);
  for (int r = 0; r < plan->rank_count; r++) split_rank(plan, &plan->ranks[r], ranks[r]);
  complete_source_ops(plan, differentiated, source_ops);
  arena_free(scratch);
  prove_plan(plan);
}
