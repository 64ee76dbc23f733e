/* Names between one rank's sub-programs. The cost is ops plus jobs: each sub-program's inputs are first
 * reduced to the few sub-programs that they come from. */
#include "ir/dialect.h"
#include "passes/verifier/verify.h"

/* Two sub-programs may make one name: backward, and backward_b or backward_w. Of more, the first two count.
 */
typedef struct definition {
  const type *type; /* NULL until a maker is found */
  int makers[2];
  bool persists;
} definition;

typedef struct need {
  int makers[2];
  const char *name; /* one of those that come from there */
} need;

typedef struct value_check {
  arena *scratch;
  const ps_plan *plan;
  const rank_plan *rank;
  const shared_names *names;
  definition *definitions; /* for each name */
  need **needs;            /* for each sub-program */
  int *need_counts;
} value_check;

static void collect_definitions(value_check *c, int p) {
  const module *m = c->rank->programs[p].body;
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    int v = op_shared_value(m, o);
    if (v == NO_VALUE || (o->traits & TRAIT_TAKES)) continue;
    definition *known = &c->definitions[c->names->of_op[p][i]];
    if (!known->type) *known = (definition){value_type(m, v), {p, p}, m->dialect->persists(m, v)};
    if (known->makers[1] == known->makers[0]) known->makers[1] = p;
  }
}

static const char *describe_program(const value_check *c, int p) {
  const sub_program *program = &c->rank->programs[p];
  return arena_format(c->scratch, "%s of stage %d", job_type_name(program->type), program->stage);
}

static void add_need(value_check *c, int p, const definition *made, const char *name) {
  for (int i = c->need_counts[p] - 1; i >= 0; i--)
    if (c->needs[p][i].makers[0] == made->makers[0] && c->needs[p][i].makers[1] == made->makers[1]) return;
  c->needs[p] = arena_grow(c->scratch, c->needs[p], (size_t)c->need_counts[p], sizeof(need));
  c->needs[p][c->need_counts[p]++] = (need){{made->makers[0], made->makers[1]}, name};
}

static void check_input(value_check *c, int p, const module *m, const op *take, int number) {
  const char *name = m->dialect->shared_name(m, take);
  const definition *made = &c->definitions[number];
  if (!made->type)
    refute(c->scratch, c->rank, "%s takes %s, which no job makes", describe_program(c, p), name);
  const type *wanted = result_type(m, take, 0);
  if (!type_equal(wanted, made->type))
    refute(c->scratch, c->rank, "%s takes %s as %s, but %s makes it as %s", describe_program(c, p), name,
           describe_type(c->scratch, wanted), describe_program(c, made->makers[0]),
           describe_type(c->scratch, made->type));
  if (m->dialect->persists(m, take->first_result) && !made->persists)
    refute(c->scratch, c->rank, "%s takes %s as persistable, but it is made anew for each micro-batch",
           describe_program(c, p), name);
  if (!made->persists) add_need(c, p, made, name);
}

static void check_job_order(const value_check *c) {
  size_t programs = (size_t)c->rank->program_count;
  bool *done = arena_alloc(c->scratch, programs * (size_t)c->plan->layout.micro_batches, sizeof *done);
  for (int i = 0; i < c->rank->jobs.count; i++) {
    job j = c->rank->jobs.items[i];
    int p = plan_program_index(c->plan, j);
    bool *done_for_batch = done + programs * (size_t)j.micro_batch;
    for (int k = 0; k < c->need_counts[p]; k++) {
      const need *n = &c->needs[p][k];
      if (!done_for_batch[n->makers[0]] && !done_for_batch[n->makers[1]])
        refute(c->scratch, c->rank, "job %d, %s, takes %s before %s has made it", i,
               describe_job(c->scratch, j), n->name, describe_program(c, n->makers[0]));
    }
    done_for_batch[p] = true;
  }
}

void verify_values(arena *scratch, const ps_plan *plan, const rank_plan *rank, const shared_names *names) {
  value_check c = {.scratch = scratch, .plan = plan, .rank = rank, .names = names};
  c.definitions = arena_alloc(scratch, (size_t)names->count, sizeof *c.definitions);
  c.needs = arena_alloc(scratch, (size_t)rank->program_count, sizeof *c.needs);
  c.need_counts = arena_ints(scratch, (size_t)rank->program_count, 0);
  for (int p = 0; p < rank->program_count; p++) collect_definitions(&c, p);
  for (int p = 0; p < rank->program_count; p++) {
    const module *m = rank->programs[p].body;
    for (int i = 0; i < m->op_count; i++)
      if (names->of_op[p][i] >= names->external_count && (m->ops[i].traits & TRAIT_TAKES))
        check_input(&c, p, m, &m->ops[i], names->of_op[p][i]);
  }
  check_job_order(&c);
}
