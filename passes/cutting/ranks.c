/* Ops are copied in the order in which a micro-batch meets them. A value travels between neighbouring stages,
 * as far as its last user: so does a tied parameter, which only its first user's stage holds. What the
 * optimizer uses of a micro-batch is summed where it is made; its own messages go straight to their rank, in
 * the program's order. */
#include "passes/cutting/ranks.h"

#include "ir/paddle/dialect.h"
#include "passes/cutting/phases.h"
#include "passes/cutting/spelling.h"

typedef struct cutter {
  const module *m;
  const ps_plan *plan;
  arena *scratch;
  const role *roles;
  const int *stages;
  module **out;      /* for each rank */
  int **on_stage;    /* [stage][value]: in that stage's rank, or NO_VALUE */
  int **on_rank;     /* [rank][value]: likewise, of what is made at its use */
  int **in_opt;      /* [rank][value] */
  int *farthest;     /* for each value, the stage that it has to travel to */
  int *accumulators; /* for each value, or NO_VALUE */
  int *args;         /* of the op being copied, by its values in `m` */
} cutter;

static int rank_of(const cutter *c, int stage) { return c->plan->stage_rank[stage]; }

static int home_of(const cutter *c, int v) { return c->stages[c->m->values[v].op]; }

static role phase_of(const cutter *c, int v) {
  return is_stored(c->m, value_op(c->m, v)) ? ROLE_FORWARD : c->roles[c->m->values[v].op];
}

static op added_op(role phase, int stage) {
  op like = op_blank(OP_OPAQUE);
  like.role = phase;
  like.stage = stage;
  return like;
}

static void copy_op(cutter *c, const op *o, role phase, int stage, int *map) {
  op header = *o;
  header.role = phase;
  header.stage = stage;
  module_copy_op(c->out[rank_of(c, stage)], c->m, &header, c->args);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++) map[v] = c->args[v];
}

static const char *renamed(const cutter *c, int v, const char *place, int number) {
  return arena_format(c->m->store, "%s@%s%d", c->m->values[v].name, place, number);
}

static int send_over(cutter *c, int v, role phase, channel way, int sent) {
  const type *t = value_type(c->m, v);
  if (type_bytes(t) < 0)
    fail_at(c->scratch->context, op_location(c->m, value_op(c->m, v)),
            "the result of %s has to go to another rank, but is not a tensor of a known size; fill in open "
            "sizes with "
            "--micro-batch-size, or cut elsewhere",
            describe_op(c->scratch, c->m, value_op(c->m, v)));
  op from = added_op(phase, way.from), to = added_op(phase, way.to);
  spell_send(c->out[way.from_rank], &from, way, sent, c->m->values[v].name);
  return spell_receive(c->out[way.to_rank], &to, way, t, c->m->values[v].name,
                       renamed(c, v, phase == ROLE_OPTIMIZE ? "rank" : "stage",
                               phase == ROLE_OPTIMIZE ? way.to_rank : way.to));
}

static void pass_on(cutter *c, role phase, int from, int to) {
  channel way = {from, to, rank_of(c, from), rank_of(c, to), 1 + 2 * from + (to < from)};
  for (int v = 0; v < c->m->value_count; v++) {
    int here = c->on_stage[from][v];
    if (here == NO_VALUE || phase_of(c, v) != phase || (c->farthest[v] - to) * (to - from) < 0) continue;
    c->on_stage[to][v] = way.from_rank == way.to_rank ? here : send_over(c, v, phase, way, here);
  }
}

/* A source is copied where it is first needed. */
static int value_on_stage(cutter *c, int v, role phase, int stage) {
  const op *maker = value_op(c->m, v);
  int *map = is_made_at_use(c->m, maker) ? c->on_rank[rank_of(c, stage)] : c->on_stage[stage];
  if (map[v] == NO_VALUE && maker->arg_count)
    fail_at(c->scratch->context, op_location(c->m, maker),
            "the result of %s is used before it is made; correct its role",
            describe_op(c->scratch, c->m, maker));
  if (map[v] == NO_VALUE) copy_op(c, maker, phase, stage, map);
  return map[v];
}

static int first_stage_of(const cutter *c, int rank) {
  int stage = 0;
  while (rank_of(c, stage) != rank) stage++;
  return stage;
}

static int value_in_opt(cutter *c, int v, int rank) {
  const op *maker = value_op(c->m, v);
  int *map = c->in_opt[rank], stage = first_stage_of(c, rank);
  if (map[v] != NO_VALUE) return map[v];
  op like = added_op(ROLE_OPTIMIZE, stage);
  if (is_made_at_use(c->m, maker)) {
    if (maker->traits & TRAIT_NAMED)
      fail_at(c->scratch->context, op_location(c->m, maker),
              "the optimizer uses %s, which each micro-batch has anew; make it a parameter",
              describe_op(c->scratch, c->m, maker));
    copy_op(c, maker, ROLE_OPTIMIZE, stage, map);
    c->out[rank]->values[map[v]].name = renamed(c, v, "rank", rank);
    return map[v];
  }
  int home = rank_of(c, home_of(c, v));
  if (home != rank) {
    channel way = {first_stage_of(c, home), stage, home, rank,
                   1 + 2 * c->plan->stage_count + home * c->plan->rank_count + rank};
    int sent = value_in_opt(c, v, home);
    return map[v] = send_over(c, v, ROLE_OPTIMIZE, way, sent);
  }
  if (c->accumulators[v] != NO_VALUE)
    return map[v] = spell_mean(c->out[rank], &like, c->accumulators[v], c->plan->layout.micro_batches,
                               renamed(c, v, "mean", rank));
  return map[v] = value_on_stage(c, v, ROLE_OPTIMIZE, home_of(c, v));
}

/* Paddle's updates take the parameter, its gradient and the rate, and overwrite the state that follows. A
 * copy of that from another rank would take the change, and lose it. */
static void require_own_state(const cutter *c, const op *o, int rank) {
  enum { FIRST_STATE = 3 };
  if (!(o->traits & TRAIT_OPTIMIZER) || !is_paddle(c->m) || !paddle_works_in_place(o)) return;
  for (int k = FIRST_STATE; k < o->arg_count; k++) {
    int v = op_args(c->m, o)[k];
    if (v == NO_VALUE || is_made_at_use(c->m, value_op(c->m, v)) || rank_of(c, home_of(c, v)) == rank)
      continue;
    if (type_count(value_type(c->m, v)) > 1)
      fail_at(c->scratch->context, op_location(c->m, o),
              "%s overwrites state that is made on another rank than its parameter's; use another optimizer",
              describe_op(c->scratch, c->m, o));
  }
}

static void add_op(cutter *c, int i) {
  const op *o = &c->m->ops[i];
  int *room = arena_ints(c->scratch, (size_t)o->arg_count, NO_VALUE);
  const int *args = op_args(c->m, o);
  int stage = c->stages[i], rank = rank_of(c, stage);
  role phase = c->roles[i];
  if (phase == ROLE_OPTIMIZE) require_own_state(c, o, rank);
  for (int k = 0; k < o->arg_count; k++)
    if (args[k] != NO_VALUE)
      room[k] =
          phase == ROLE_OPTIMIZE ? value_in_opt(c, args[k], rank) : value_on_stage(c, args[k], phase, stage);
  for (int k = 0; k < o->arg_count; k++)
    if (args[k] != NO_VALUE) c->args[args[k]] = room[k];
  copy_op(c, o, phase, stage, phase == ROLE_OPTIMIZE ? c->in_opt[rank] : c->on_stage[stage]);
  op like = added_op(phase, stage);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++)
    if (c->accumulators[v] != NO_VALUE)
      spell_accumulation(c->out[rank], &like, c->accumulators[v], c->args[v]);
}

/* `stage` is NO_STAGE for all. */
static void add_ops(cutter *c, role phase, int stage) {
  for (int i = 0; i < c->m->op_count; i++)
    if (c->roles[i] == phase && c->stages[i] != NO_STAGE && (stage == NO_STAGE || c->stages[i] == stage) &&
        !is_stored(c->m, &c->m->ops[i]))
      add_op(c, i);
}

static void declare_accumulator(cutter *c, int v) {
  const op *maker = value_op(c->m, v);
  if (c->accumulators[v] != NO_VALUE || phase_of(c, v) == ROLE_OPTIMIZE || !maker->arg_count) return;
  if (!dtype_is_float(value_type(c->m, v)->dtype))
    fail_at(c->scratch->context, op_location(c->m, maker),
            "the optimizer uses the result of %s, which is no tensor of floats and so has no mean over the "
            "micro-batches; correct its role",
            describe_op(c->scratch, c->m, maker));
  op like = added_op(phase_of(c, v), home_of(c, v));
  c->accumulators[v] =
      spell_accumulator(c->out[rank_of(c, like.stage)], &like, value_type(c->m, v), c->m->values[v].name);
}

static void survey_uses(cutter *c) {
  const module *m = c->m;
  for (int v = 0; v < m->value_count; v++) c->farthest[v] = home_of(c, v);
  for (int i = 0; i < m->op_count; i++)
    for (const int *v = op_args(m, &m->ops[i]); v < op_args(m, &m->ops[i]) + m->ops[i].arg_count; v++) {
      if (*v == NO_VALUE) continue;
      if (c->roles[i] == ROLE_OPTIMIZE)
        declare_accumulator(c, *v);
      else if ((c->stages[i] > c->farthest[*v]) == (phase_of(c, *v) == ROLE_FORWARD))
        c->farthest[*v] = c->stages[i];
    }
}

static int **maps(const cutter *c, int count) {
  int **all = arena_alloc(c->scratch, (size_t)count, sizeof *all);
  for (int i = 0; i < count; i++) all[i] = arena_ints(c->scratch, (size_t)c->m->value_count, NO_VALUE);
  return all;
}

module **cut_graph(arena *store, const module *whole, const role *roles, const int *stages,
                   const ps_plan *plan) {
  arena *a = arena_new(store);
  const module *m = copy_module(store, whole);
  size_t values = (size_t)m->value_count;
  cutter c = {.m = m,
              .plan = plan,
              .scratch = a,
              .roles = roles,
              .stages = stages,
              .out = arena_alloc(store, (size_t)plan->rank_count, sizeof *c.out),
              .farthest = arena_ints(a, values, NO_STAGE),
              .accumulators = arena_ints(a, values, NO_VALUE),
              .args = arena_ints(a, values, NO_VALUE)};
  c.on_stage = maps(&c, plan->stage_count);
  c.on_rank = maps(&c, plan->rank_count);
  c.in_opt = maps(&c, plan->rank_count);
  for (int r = 0; r < plan->rank_count; r++) c.out[r] = module_derive(store, m);
  survey_uses(&c);
  for (int stage = 0; stage < plan->stage_count; stage++) {
    if (stage) pass_on(&c, ROLE_FORWARD, stage - 1, stage);
    add_ops(&c, ROLE_FORWARD, stage);
  }
  for (int stage = plan->stage_count - 1; stage >= 0; stage--) {
    add_ops(&c, ROLE_BACKWARD, stage);
    if (stage) pass_on(&c, ROLE_BACKWARD, stage, stage - 1);
  }
  add_ops(&c, ROLE_OPTIMIZE, NO_STAGE);
  arena_free(a);
  return c.out;
}
