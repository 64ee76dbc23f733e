/* Collectives. A group is a line of the grid at one pipeline position, and all of a position's processes run
 * one job list and one set of programs. So the members of a group meet the same collectives, of the same
 * types, in the same order; and each pipeline, a process from every position, makes the run that
 * verify_messages has followed. When one member reaches a collective in that run, so do all the others, and
 * no cycle can pass through it. What is left to prove is that the programs were made for this grid, and that
 * each gradient is summed once, when it is whole, and then left alone until opt. */
#include "ir/base/name_map.h"
#include "ir/dialect.h"
#include "ir/mesh_ops.h"
#include "passes/verifier/verify.h"

typedef struct mesh_check {
  arena *scratch;
  const ps_plan *plan;
  const rank_plan *rank;
  name_map summed; /* the stage whose reduce_grad holds each state */
  name_map axes;   /* along which that sums it */
} mesh_check;

static noreturn void refute_op(const mesh_check *c, const sub_program *program, const op *o,
                               const char *fault) {
  refute(c->scratch, c->rank, "in %s of stage %d, %s %s", job_type_name(program->type), program->stage,
         describe_op(c->scratch, program->body, o), fault);
}

static void check_reduction_jobs(const mesh_check *c) {
  int *reduced_at = arena_ints(c->scratch, (size_t)c->plan->stage_count, -1);
  bool replicated = c->plan->layout.dp > 1;
  for (int i = 0; i < c->rank->jobs.count; i++) {
    job j = c->rank->jobs.items[i];
    if (j.type == JOB_REDUCE_GRAD && (!replicated || j.micro_batch))
      refute(c->scratch, c->rank, "job %d, reduce_grad, needs a mesh with dp above 1, and micro-batch 0", i);
    if (j.type == JOB_REDUCE_GRAD) reduced_at[j.stage] = i;
    if (reduced_at[j.stage] >= 0 && j.type != JOB_REDUCE_GRAD && j.type != JOB_OPT && !job_is_message(j.type))
      refute(c->scratch, c->rank, "job %d, reduce_grad, comes before job %d, %s, whose gradients it needs",
             reduced_at[j.stage], i, describe_job(c->scratch, j));
  }
  for (int s = 0; replicated && s < c->plan->stage_count; s++)
    if (c->plan->stage_rank[s] == c->rank->rank && reduced_at[s] < 0)
      refute(c->scratch, c->rank, "reduce_grad of stage %d is missing, so its replicas would drift apart", s);
}

static void check_line(const mesh_check *c, const sub_program *program, const op *o) {
  grid_line line = op_line(o), actual = layout_line(&c->plan->layout, line.axis);
  if (o->kind == OP_REDISTRIBUTE) refute_op(c, program, o, "has not been lowered to collectives");
  if (line.ranks != actual.ranks)
    refute_op(c, program, o,
              arena_format(c->scratch, "is for a group of %d, but the mesh has %s = %d", line.ranks,
                           grid_axis_name(line.axis), actual.ranks));
  if (o->kind == OP_SUM_REPLICAS &&
      (program->type != JOB_REDUCE_GRAD || (line.axis != AXIS_DP && line.axis != AXIS_EDP)))
    refute_op(c, program, o, "belongs in reduce_grad, over dp");
}

static void check_declared(const mesh_check *c, const sub_program *program, const op *o) {
  const type *local = result_type(program->body, o, 0);
  type part = declared_whole(o, local);
  for (grid_axis axis = 0; axis < GRID_AXES; axis++) {
    int divided = declared_spread(o, axis);
    if (divided >= 0)
      part.dims[divided] = shard_ceiling(part.dims[divided], layout_line(&c->plan->layout, axis).ranks);
  }
  if (!type_equal(&part, local))
    refute_op(c, program, o,
              arena_format(c->scratch, "is %s, but on this mesh a shard of it is %s",
                           describe_type(c->scratch, local), describe_type(c->scratch, &part)));
}

static const char *state_name(const module *m, int v) {
  return m->dialect->persists(m, v) ? m->dialect->shared_name(m, value_op(m, v)) : NULL;
}

static void note_sums(mesh_check *c, const sub_program *program) {
  const module *m = program->body;
  for (const op *o = m->ops; o != m->ops + m->op_count; o++) {
    if (o->kind != OP_SUM_REPLICAS && o->kind != OP_TAKE)
      refute_op(c, program, o, "would run while the sums are under way");
    if (o->kind == OP_SUM_REPLICAS) check_line(c, program, o);
    for (int k = 0; k < o->arg_count; k++) {
      const char *name = state_name(m, op_args(m, o)[k]);
      if (!name || name_map_get(&c->summed, name) >= 0)
        refute_op(c, program, o, "must have states that nothing else sums");
      name_map_add(&c->summed, name, program->stage);
      name_map_add(&c->axes, name, (int)op_line(o).axis);
    }
  }
}

/* Only its own stage's compute jobs, which all come before reduce_grad, and opt may touch a summed state. */
static void check_use_of_states(const mesh_check *c, const sub_program *program, const op *o) {
  const module *m = program->body;
  for (int k = 0; program->type != JOB_OPT && k < o->arg_count; k++) {
    int v = op_args(m, o)[k];
    const char *name = state_name(m, v);
    int stage = name ? name_map_get(&c->summed, name) : -1;
    if (stage >= 0 && (stage != program->stage || job_is_message(program->type)))
      refute_op(c, program, o, arena_format(c->scratch, "uses %s, whose sum may be under way", name));
    bool adds = op_accumulates(o) && o->kind != OP_ROUND_ONCE && k == o->arg_count - 1;
    if (adds && stage < 0 && declared_spread(value_op(m, v), AXIS_DP) < 0)
      refute_op(c, program, o, arena_format(c->scratch, "adds to %s, which no reduce_grad sums", name));
    grid_axis replicas = adds && declared_spread(value_op(m, v), AXIS_EP) >= 0 ? AXIS_EDP : AXIS_DP;
    if (adds && stage >= 0 && name_map_get(&c->axes, name) != (int)replicas)
      refute_op(c, program, o,
                arena_format(c->scratch, "adds to %s, which is not summed over %s", name,
                             grid_axis_name(replicas)));
  }
}

/* Returns how many collectives it holds. */
static int check_program(const mesh_check *c, const sub_program *program) {
  int collectives = 0;
  for (int i = 0; i < program->body->op_count; i++) {
    const op *o = &program->body->ops[i];
    if (o->traits & TRAIT_MESH) check_line(c, program, o);
    if (o->kind == OP_PARAM || o->kind == OP_STATE) check_declared(c, program, o);
    if (c->plan->layout.dp > 1) check_use_of_states(c, program, o);
    collectives += op_is_collective(o);
  }
  return collectives;
}

int64_t verify_mesh(arena *scratch, const ps_plan *plan, const rank_plan *rank) {
  mesh_check c = {scratch, plan, rank, {.arena = scratch}, {.arena = scratch}};
  check_reduction_jobs(&c);
  if (plan->kind == PLAN_OF_JOBS) return 0;
  for (int p = 0; p < rank->program_count; p++)
    if (rank->programs[p].type == JOB_REDUCE_GRAD) note_sums(&c, &rank->programs[p]);
  int *counts = arena_ints(scratch, (size_t)rank->program_count, 0);
  for (int p = 0; p < rank->program_count; p++) counts[p] = check_program(&c, &rank->programs[p]);
  int64_t collectives = 0;
  for (int i = 0; i < rank->jobs.count; i++)
    collectives += counts[plan_program_index(plan, rank->jobs.items[i])];
  return collectives;
}
