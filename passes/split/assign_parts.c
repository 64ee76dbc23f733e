/* Which job runs each op. */
#include "passes/split/split.h"

static bool has(unsigned types, job_type wanted) { return types & (1U << wanted); }

static job_type type_for(const op *o, role r, unsigned types) {
  if (o->kind == OP_SUM_REPLICAS && has(types, JOB_REDUCE_GRAD)) return JOB_REDUCE_GRAD;
  if (r == ROLE_OPTIMIZE) return JOB_OPT;
  bool forward = r == ROLE_FORWARD;
  job_type receive = forward ? JOB_RECV_FORWARD : JOB_RECV_BACKWARD;
  job_type send = forward ? JOB_SEND_FORWARD : JOB_SEND_BACKWARD;
  if ((o->traits & TRAIT_RECEIVES) && has(types, receive)) return receive;
  if ((o->traits & TRAIT_SENDS) && has(types, send)) return send;
  return forward ? JOB_FORWARD : has(types, JOB_BACKWARD_B) ? JOB_BACKWARD_B : JOB_BACKWARD;
}

/* backward_w takes the ops that add to an accumulator, and whatever only they use, short of the chain that
 * carries the gradient from layer to layer: that stays in backward_b also on a stage that sends nothing. */
static void defer_weight_gradients(arena *a, const module *m, part *parts) {
  enum { UNUSED, ONLY_ACCUMULATED, NEEDED_SOONER };
  char *uses = arena_alloc(a, (size_t)m->op_count, 1);
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    if (parts[i].type >= JOB_REDUCE_GRAD) continue;
    bool accumulates = op_accumulates(o);
    bool feeds = uses[i] == ONLY_ACCUMULATED && (o->kind == OP_STATE || o->kind == OP_MATMUL ||
                                                 (o->kind == OP_OPAQUE && op_attr(o, "only")));
    if (parts[i].type == JOB_BACKWARD_B && (accumulates || feeds)) parts[i].type = JOB_BACKWARD_W;
    for (int k = 0; k < o->arg_count; k++) {
      int maker = op_args(m, o)[k] == NO_VALUE ? i : m->values[op_args(m, o)[k]].op;
      bool deferred = accumulates && parts[i].stage == parts[maker].stage;
      uses[maker] = deferred && uses[maker] != NEEDED_SOONER ? ONLY_ACCUMULATED : NEEDED_SOONER;
    }
  }
}

part *assign_parts(arena *a, const ps_plan *plan, const rank_plan *rank, const module *m, const role *roles,
                   const int *stages) {
  const unsigned *types = rank_job_types(a, plan, rank);
  int first_stage = rank->jobs.items[rank->jobs.count - 1].stage;
  part *parts = arena_alloc(a, (size_t)m->op_count, sizeof *parts);
  for (int i = 0; i < m->op_count; i++) {
    int stage = stages && roles[i] != ROLE_OPTIMIZE ? stages[i] : first_stage;
    parts[i] = (part){.stage = stage, .type = type_for(&m->ops[i], roles[i], types[stage])};
  }
  defer_weight_gradients(a, m, parts);
  return parts;
}
