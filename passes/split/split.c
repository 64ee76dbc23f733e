/* Each op is copied once, to its part's sub-program; only a stage that has both `backward` and `backward_b`
 * jobs has its backward ops in two. */
#include "passes/split/split.h"

#include <string.h>

#include "ir/base/name_map.h"
#include "ir/dialect.h"

/* Who else uses a value. A sibling is the backward_w of a backward_b on the same stage. */
enum { USED_BY_SIBLING = 1, USED_BY_OTHERS = 2 };

typedef struct splitter {
  ps_plan *plan;
  rank_plan *rank;
  const module *m;
  const part *parts;
  arena *scratch;
  int *first_op, *next_op; /* each part's ops, as a list in program order */
  int *index;              /* of each op among the program's own, as names count them */
  const char **names;      /* of each value, between sub-programs */
  name_map taken;          /* those names, to their values */
  char *users;
  bool *kept; /* whether the value's own part already leaves it under that name */
  int *map;
  int *mapped_for; /* the sub-program that `map` holds the value for */
  int *inputs;     /* of the sub-program being made */
  int input_count;
} splitter;

static int part_number(part p) { return p.stage * JOB_TYPE_COUNT + (int)p.type; }

int64_t time_of_part(part p) {
  int turn = p.type == JOB_OPT            ? 2 * MAX_STAGES
             : p.type <= JOB_SEND_FORWARD ? p.stage
                                          : 2 * MAX_STAGES - 1 - p.stage;
  return (int64_t)(turn * JOB_TYPE_COUNT + (int)p.type) * MAX_OPS + p.piece;
}

static void note_use(splitter *s, int user, int v) {
  int maker = s->m->values[v].op;
  part from = s->parts[maker], to = s->parts[user];
  const op *o = &s->m->ops[user];
  if ((o->traits & TRAIT_KEEPS) && !s->names[v] && !from.anonymous) {
    s->names[v] = s->m->dialect->shared_name(s->m, o);
    s->kept[v] = time_of_part(from) == time_of_part(to);
  }
  if (op_is_external(&s->m->ops[maker]) || time_of_part(from) == time_of_part(to)) return;
  if (time_of_part(to) < time_of_part(from))
    fail_at(s->scratch->context, op_location(s->m, o),
            "%s is in %s, but uses the result of %s, which is in %s and so runs later; correct the %s of one",
            describe_op(s->scratch, s->m, o), job_type_name(to.type),
            describe_op(s->scratch, s->m, &s->m->ops[maker]), job_type_name(from.type),
            role_of_job(from.type) == role_of_job(to.type) && from.stage != to.stage ? "chunk" : "role");
  bool sibling = from.type == JOB_BACKWARD_B && to.type == JOB_BACKWARD_W && from.stage == to.stage;
  s->users[v] |= sibling ? USED_BY_SIBLING : USED_BY_OTHERS;
}

/* A program may choose one name twice, or one that is also generated. */
static void claim_name(splitter *s, int v) {
  int holder = name_map_add(&s->taken, s->names[v], v);
  if (holder != v)
    fail_at(s->scratch->context, op_location(s->m, value_op(s->m, v)),
            "%s and %s would both be handed on as %s; rename one",
            describe_op(s->scratch, s->m, value_op(s->m, v)),
            describe_op(s->scratch, s->m, value_op(s->m, holder)), s->names[v]);
}

static void survey(splitter *s) {
  const module *m = s->m;
  for (int i = 0, own = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    own += !op_is_external(o) && !s->parts[i].repeats;
    s->index[i] = own - 1;
    if ((o->traits & (s->parts[i].anonymous ? TRAIT_TAKES : TRAIT_NAMED | TRAIT_TAKES)) && o->result_count) {
      s->names[o->first_result] = m->dialect->shared_name(m, o);
      s->kept[o->first_result] = true;
      if (strncmp(s->names[o->first_result], "var_", 4) == 0) claim_name(s, o->first_result);
      if (o->traits & TRAIT_TAKES) rank_add_external(s->plan, s->rank, s->names[o->first_result]);
    }
    for (int k = 0; k < o->arg_count; k++)
      if (op_args(m, o)[k] != NO_VALUE) note_use(s, i, op_args(m, o)[k]);
  }
  for (int i = m->op_count - 1; i >= 0; i--) {
    if (op_is_external(&m->ops[i])) continue;
    int *first = &s->first_op[part_number(s->parts[i])];
    s->next_op[i] = *first;
    *first = i;
  }
}

static const char *name_of(splitter *s, int v) {
  const op *o = value_op(s->m, v);
  if (!s->names[v])
    s->names[v] = arena_format(s->plan->arena, "var_%d_%s_%d", s->index[s->m->values[v].op], o->name,
                               v - o->first_result);
  return s->names[v];
}

/* Walks one piece of a part's ops, or two parts' merged in program order. */
typedef struct op_walk {
  int next[2];
  int piece;
} op_walk;

static int walk_on(const splitter *s, op_walk *walk) {
  int *nearest =
      &walk->next[walk->next[0] == NO_OP || (walk->next[1] != NO_OP && walk->next[1] < walk->next[0])];
  int i = *nearest;
  if (i == NO_OP || s->parts[i].piece != walk->piece) return NO_OP;
  *nearest = s->next_op[i];
  return i;
}

static void list_input(splitter *s, int v) {
  if (v == NO_VALUE || s->mapped_for[v] == s->rank->program_count) return;
  s->mapped_for[v] = s->rank->program_count;
  s->inputs[s->input_count++] = v;
}

static bool needs_keep(const splitter *s, int v, int outside_users) {
  return (s->users[v] & outside_users) && !s->kept[v];
}

/* Lists the values that the walk's ops take from elsewhere, and returns the size of their sub-program. */
static module_size list_inputs(splitter *s, op_walk walk, int outside_users) {
  module_size own = {0};
  int keeps = s->input_count = 0;
  for (int i = 0; i < s->m->op_count && op_is_external(&s->m->ops[i]); i++)
    list_input(s, s->m->ops[i].first_result);
  for (int i; (i = walk_on(s, &walk)) != NO_OP;) {
    const op *o = &s->m->ops[i];
    count_op(&own, o);
    for (int k = 0; k < o->arg_count; k++) list_input(s, op_args(s->m, o)[k]);
    for (int v = o->first_result; v < o->first_result + o->result_count; v++) {
      s->mapped_for[v] = s->rank->program_count;
      keeps += needs_keep(s, v, outside_users);
    }
  }
  return (module_size){own.ops + s->input_count + keeps, own.values + s->input_count, own.args + keeps};
}

static void add_inputs(splitter *s, module *body) {
  for (int i = 0; i < s->input_count; i++) {
    int v = s->inputs[i];
    s->map[v] = s->m->dialect->add_take(body, s->m, v, name_of(s, v));
    if (s->plan->kind == PLAN_OF_RANKS || s->taken.count) claim_name(s, v);
  }
}

static void add_source_op(const splitter *s, sub_program *program, int index) {
  int count = program->source_op_count;
  if (!s->plan->was_cut && count && program->source_ops[count - 1] == index) return;
  program->source_ops = arena_grow(s->plan->arena, program->source_ops, (size_t)count, sizeof index);
  program->source_ops[program->source_op_count++] = index;
}

static void add_op(splitter *s, sub_program *program, int i, int outside_users) {
  module *body = program->body;
  op header = s->m->ops[i];
  if (header.traits & (TRAIT_SENDS | TRAIT_RECEIVES)) s->m->dialect->mark_message(body, &header);
  bool counts_own_ops = s->plan->kind == PLAN_OF_RANKS && !s->plan->was_cut;
  bool computes = !(header.traits & (TRAIT_SENDS | TRAIT_RECEIVES)) && header.origin != NO_OP;
  if (counts_own_ops || computes) add_source_op(s, program, counts_own_ops ? s->index[i] : header.origin);
  if (s->plan->kind == PLAN_OF_RANKS) {
    header.role = role_of_job(program->type);
  } else { /* the sub-program says both */
    header.role = ROLE_UNSET;
    header.stage = NO_STAGE;
  }
  module_copy_op(body, s->m, &header, s->map);
  for (int k = 0; k < header.result_count; k++) { /* Paddle keeps the last result first */
    int v = header.first_result + (module_is_native(body) ? k : header.result_count - 1 - k);
    if (needs_keep(s, v, outside_users)) s->m->dialect->add_keep(body, s->map[v], name_of(s, v));
  }
}

static int first_op_of(const splitter *s, int stage, job_type type) {
  return s->first_op[part_number((part){.stage = stage, .type = type})];
}

static void add_programs(splitter *s, int stage, job_type type, bool has_halves) {
  bool joined = type == JOB_BACKWARD && has_halves;
  int outside_users = joined ? USED_BY_OTHERS : USED_BY_OTHERS | USED_BY_SIBLING;
  op_walk walk = {{first_op_of(s, stage, joined ? JOB_BACKWARD_B : type),
                   joined ? first_op_of(s, stage, JOB_BACKWARD_W) : NO_OP},
                  0};
  do {
    walk.piece = walk.next[0] == NO_OP ? 0 : s->parts[walk.next[0]].piece;
    sub_program program = {
        .stage = stage, .type = type, .piece = walk.piece, .body = module_derive(s->plan->arena, s->m)};
    module_reserve(program.body, list_inputs(s, walk, outside_users));
    add_inputs(s, program.body);
    for (int i; (i = walk_on(s, &walk)) != NO_OP;) add_op(s, &program, i, outside_users);
    plan_add_program(s->plan, s->rank, program);
  } while (walk.next[0] != NO_OP);
}

void split_into_programs(ps_plan *plan, rank_plan *rank, const module *m, const part *parts) {
  arena *a = arena_new(plan->arena);
  size_t ops = (size_t)m->op_count, values = (size_t)m->value_count;
  splitter s = {.plan = plan,
                .rank = rank,
                .m = m,
                .parts = parts,
                .scratch = a,
                .first_op = arena_ints(a, (size_t)plan->stage_count * JOB_TYPE_COUNT, NO_OP),
                .next_op = arena_ints(a, ops, NO_OP),
                .index = arena_ints(a, ops, 0),
                .names = arena_alloc(a, values, sizeof *s.names),
                .taken = {.arena = a},
                .users = arena_alloc(a, values, sizeof *s.users),
                .kept = arena_alloc(a, values, sizeof *s.kept),
                .map = arena_ints(a, values, NO_VALUE),
                .mapped_for = arena_ints(a, values, -1),
                .inputs = arena_ints(a, values, NO_VALUE)};
  survey(&s);
  const unsigned *types = rank_job_types(a, plan, rank);
  for (int stage = 0; stage < plan->stage_count; stage++)
    for (job_type t = 0; types[stage] >> t; t++)
      if (t != JOB_OPT && (types[stage] & (1U << t)))
        add_programs(&s, stage, t, types[stage] & (1U << JOB_BACKWARD_B));
  add_programs(&s, rank->jobs.items[rank->jobs.count - 1].stage, JOB_OPT, false);
  arena_free(a);
}
