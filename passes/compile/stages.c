#include "passes/compile/stages.h"

#include <string.h>

#include "ir/mesh_ops.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/recompute.h"
#include "passes/compile/prove.h"
#include "passes/mesh/lower_redistributes.h"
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

void compile_stages(ps_plan *plan, module *m, const bool *recomputes) {
  arena *store = plan->arena;
  m = module_replace(m, differentiate(store, m, &plan->layout));
  if (memchr(recomputes, true, (size_t)plan->stage_count))
    m = module_replace(m, recompute(store, m, recomputes));
  if (layout_grid_size(&plan->layout) > 1) m = module_replace(m, lower_redistributes(store, m));
  module **ranks = insert_messages(store, m, plan);
  module_release(m);
  for (int r = 0; r < plan->rank_count; r++) split_rank(plan, &plan->ranks[r], ranks[r]);
  prove_plan(plan);
}
