/* Streams. A process launches in the order of its jobs, and then its messages, its gradient sums, and its
 * computing with the other collectives each run in that order on a stream of their own. Everything waits only
 * for what was launched before it, or for its partners. The strict model has each thing wait for all that was
 * launched before it, so streams only take waits away, and cannot add a cycle. Sums that start early are
 * still met by all replicas at one place in one list, as verify_mesh.c needs.
 *
 * What streams can add is a race. verify_memory.c covers messages; this file covers the sums. */
#include "ir/base/name_map.h"
#include "ir/dialect.h"
#include "ir/mesh_ops.h"
#include "passes/verifier/verify.h"

typedef struct stream_check {
  arena *scratch;
  const rank_plan *rank;
  gradient_buckets buckets;
  name_map bucket_of; /* by the name of a state */
} stream_check;

static bool starts_before(const gradient_bucket *b, int job_index, int op_index) {
  return b->job < job_index || (b->job == job_index && b->after_op < op_index);
}

static void note_bucket(stream_check *c, const ps_plan *plan, int number) {
  const gradient_bucket *b = &c->buckets.items[number];
  const job_list *jobs = &c->rank->jobs;
  bool is_placed =
      b->job >= 0 && b->job < jobs->count && jobs->items[b->job].type != JOB_OPT && b->after_op >= 0 &&
      b->after_op < c->rank->programs[plan_program_index(plan, jobs->items[b->job])].body->op_count;
  if (!is_placed || (number && starts_before(b, b[-1].job, b[-1].after_op)))
    refute(c->scratch, c->rank, "bucket %d of gradients does not start in its turn, before opt", number);
  for (int i = 0; i < b->count; i++) {
    const char *name = persistent_name(b->body, op_args(b->body, b->sums[i])[0]);
    if (name_map_get(&c->bucket_of, name) >= 0) refute(c->scratch, c->rank, "%s would be summed twice", name);
    if (op_line(b->sums[i]).axis != op_line(b->sums[0]).axis)
      refute(c->scratch, c->rank, "%s is in a bucket that other replicas sum", name);
    name_map_add(&c->bucket_of, name, number);
  }
}

/* A send may still be reading its buffer long after it was launched. */
static void check_job(const stream_check *c, const module *m, int job_index) {
  for (int i = 0; i < m->op_count; i++)
    for (int k = 0; k < m->ops[i].arg_count; k++) {
      const op *o = &m->ops[i];
      const char *name = persistent_name(m, op_args(m, o)[k]);
      int number = name ? name_map_get(&c->bucket_of, name) : -1;
      if (o->kind == OP_SUM_REPLICAS && number < 0)
        refute(c->scratch, c->rank, "the sum of %s never starts", name);
      if (o->kind == OP_SUM_REPLICAS || number < 0) continue;
      if ((o->traits & TRAIT_SENDS) || starts_before(&c->buckets.items[number], job_index, i))
        refute(c->scratch, c->rank,
               "in job %d, %s, %s uses %s while the stream of gradients may be summing it", job_index,
               describe_job(c->scratch, c->rank->jobs.items[job_index]), describe_op(c->scratch, m, o), name);
    }
}

void verify_streams(arena *scratch, const ps_plan *plan, const rank_plan *rank, gradient_buckets buckets) {
  if (plan->layout.dp == 1 || plan->kind == PLAN_OF_JOBS) return;
  stream_check c = {scratch, rank, buckets, {.arena = scratch}};
  for (int i = 0; i < buckets.count; i++) note_bucket(&c, plan, i);
  /* If a sub-program's last job is in time, so are its others. */
  bool *is_checked = arena_alloc(scratch, (size_t)rank->program_count, sizeof *is_checked);
  for (int j = rank->jobs.count - 1; j >= 0; j--) {
    int p = plan_program_index(plan, rank->jobs.items[j]);
    if (!is_checked[p] && rank->programs[p].type != JOB_OPT) check_job(&c, rank->programs[p].body, j);
    is_checked[p] = true;
  }
}
