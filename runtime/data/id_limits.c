/* Limits flow backwards, from the op that uses an id to the inputs that it was made from. */
#include "runtime/data/id_limits.h"

#include "ir/dialect.h"

static int64_t lower_limit(int64_t a, int64_t b) { return !a || (b && b < a) ? b : a; }

static void tighten(id_limit *limit, id_limit by) {
  *limit = (id_limit){lower_limit(limit->safe, by.safe), lower_limit(limit->valid, by.valid)};
}

static id_limit *entry_for(id_limits *limits, const char *name) {
  int index = name_map_add(&limits->by_name, name, limits->count);
  if (index < limits->count) return &limits->items[index];
  limits->items = arena_grow(limits->by_name.arena, limits->items, (size_t)index, sizeof *limits->items);
  limits->items[limits->count++] = (id_limit){0};
  return &limits->items[index];
}

id_limit id_limit_of(const id_limits *limits, const char *input) {
  int index = name_map_get(&limits->by_name, input);
  return index < 0 ? (id_limit){0} : limits->items[index];
}

static bool only_moves_values(const op *o) {
  return o->kind == OP_RESHAPE || o->kind == OP_TRANSPOSE || o->kind == OP_SLICE || o->kind == OP_CONCAT ||
         o->kind == OP_CAST || o->kind == OP_STOP_GRADIENT || o->kind == OP_BROADCAST || o->kind == OP_PAD ||
         (o->traits & TRAIT_MESH) || o->kind == OP_RESHARD || o->kind == OP_DIST_RESHAPE;
}

static id_limit limit_through(const module *m, const op *o, int argument, id_limit result) {
  /* A slice leaves some values out, and those may be anything. */
  if (only_moves_values(o)) return (id_limit){result.safe, o->kind == OP_SLICE ? 0 : result.valid};
  const op *other = o->kind == OP_ADD ? value_op(m, op_args(m, o)[1 - argument]) : NULL;
  double shift = other && other->kind == OP_CONSTANT ? op_float(other, "value") : -1;
  return (id_limit){shift >= 0 && shift < (double)result.safe ? result.safe - (int64_t)shift : 1, 0};
}

static void limit_arguments(const module *m, const op *o, id_limit *of_value) {
  const int *args = op_args(m, o);
  if (o->kind == OP_EMBEDDING || o->kind == OP_CROSS_ENTROPY) {
    const type *table = arg_type(m, o, 0);
    int64_t ids = table->dims[o->kind == OP_EMBEDDING ? 0 : table->rank - 1];
    tighten(&of_value[args[1]], (id_limit){ids, ids});
  } else if (o->kind == OP_OWN_ROWS || o->kind == OP_CLASS_TERMS) {
    tighten(&of_value[args[1]], (id_limit){op_int(o, "size"), op_int(o, "size")});
  } else if (o->result_count == 1 && of_value[o->first_result].safe) {
    for (int i = 0; i < o->arg_count; i++)
      tighten(&of_value[args[i]], limit_through(m, o, i, of_value[o->first_result]));
  }
}

typedef struct walk {
  arena *arena;
  id_limits *limits;
  int stage;
  int sends, receives; /* met so far on this stage; both ends count a message from the last */
} walk;

/* The key under which a value passes between sub-programs, or NULL. No value's name holds a space. */
static const char *passing_name(walk *w, const module *m, const op *o) {
  if (o->traits & (TRAIT_KEEPS | TRAIT_TAKES))
    return arena_format(w->arena, "%d %s", w->stage, m->dialect->shared_name(m, o));
  if (o->kind == OP_SEND && op_int(o, "to") == w->stage + 1)
    return arena_format(w->arena, "to %d %d", w->stage + 1, w->sends++);
  if (o->kind == OP_RECV && op_int(o, "from") == w->stage - 1)
    return arena_format(w->arena, "to %d %d", w->stage, w->receives++);
  return NULL;
}

static void follow_module(walk *w, const module *m) {
  arena *scratch = arena_new(w->arena);
  id_limit *of_value = arena_alloc(scratch, (size_t)m->value_count, sizeof *of_value);
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    const char *name = o->kind == OP_INPUT ? m->dialect->shared_name(m, o) : passing_name(w, m, o);
    if (!name)
      limit_arguments(m, o, of_value);
    else if (o->result_count)
      tighten(entry_for(w->limits, name), of_value[o->first_result]);
    else
      tighten(&of_value[op_args(m, o)[0]], id_limit_of(w->limits, name));
  }
  arena_free(scratch);
}

static void follow_stage(walk *w, const ps_plan *plan) {
  const rank_plan *rank = &plan->ranks[plan->stage_rank[w->stage]];
  for (int kind = JOB_SEND_FORWARD; kind >= JOB_RECV_FORWARD; kind--) {
    int index = plan_program_index(plan, (job){.type = (job_type)kind, .stage = w->stage});
    if (index >= 0) follow_module(w, rank->programs[index].body);
  }
}

const id_limits *find_id_limits(arena *a, const ps_plan *plan, const module *whole) {
  id_limits *limits = arena_alloc(a, 1, sizeof *limits);
  limits->by_name.arena = a;
  if (whole) follow_module(&(walk){a, limits, 0, 0, 0}, whole);
  for (int stage = plan->stage_count - 1; !whole && stage >= 0; stage--)
    follow_stage(&(walk){a, limits, stage, 0, 0}, plan);
  return limits;
}
