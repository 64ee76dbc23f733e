/* Turns one program with stages into one program per rank.
 *
 * A micro-batch's values travel only between neighbouring stages, so one that skips stages is relayed. What
 * the optimizer needs goes straight to its rank. Each send and its receive are appended together, so every
 * rank sees its part of one global order, and the optimizer's messages cannot deadlock. */
#include "passes/split/messages.h"

#include "ir/build.h"
#include "ir/mesh_ops.h"
#include "passes/mesh/lower_redistributes.h"

/* Each value has a list of the ranks that hold it, and one of those whose optimizer ops want it. */
typedef struct holder {
  int rank, value, next;
} holder;

typedef struct delivery {
  arena *scratch;
  const module *m;
  const ps_plan *plan;
  module **ranks;
  int *first_stage; /* of each rank */
  holder *holders;
  int holder_count;
  int *held, *wanted; /* the heads of those lists */
  int *reach;         /* the furthest stage on another rank that uses the value; or NO_STAGE */
  bool *used;
  const bool *shared; /* by the tp ranks; NULL without any */
  int *map;           /* into the rank being written */
  int *travelling;    /* the values that have cuts still to cross */
  int travelling_count;
  role direction; /* and `stage`: how far the program has been walked */
  int stage;
} delivery;

static int rank_of(const delivery *p, int stage) { return p->plan->stage_rank[stage]; }

static void add_holder(delivery *p, int *head, int rank, int v) {
  p->holders = arena_grow(p->scratch, p->holders, (size_t)p->holder_count, sizeof *p->holders);
  p->holders[p->holder_count] = (holder){rank, v, *head};
  *head = p->holder_count++;
}

static int value_on(const delivery *p, int rank, int v) {
  for (int h = p->held[v]; h >= 0; h = p->holders[h].next)
    if (p->holders[h].rank == rank) return p->holders[h].value;
  return NO_VALUE;
}

static op message_op(const delivery *p, op_kind kind, int v, role direction, int stage, int peer) {
  op header = op_like(kind, value_op(p->m, v));
  header.role = direction;
  header.stage = stage;
  op_set_attr(p->ranks[0]->store, &header, attr_int(kind == OP_SEND ? "to" : "from", peer));
  op_set_attr(p->ranks[0]->store, &header, attr_string("tag", p->m->values[v].name));
  return header;
}

/* Returns what is received, under `name`. */
static int add_message(delivery *p, int v, role direction, int from, int to, const char *name) {
  int sent = value_on(p, rank_of(p, from), v);
  build_value(p->ranks[rank_of(p, from)], message_op(p, OP_SEND, v, direction, from, to), VALUES(sent), NULL,
              NULL);
  return build_value(p->ranks[rank_of(p, to)], message_op(p, OP_RECV, v, direction, to, from), NULL, 0, name,
                     value_type(p->m, v));
}

/* Of a value that all tp ranks hold, each sends only its own part, and the receivers gather those. */
static int add_partial_message(delivery *p, int v, role direction, int from, int to) {
  module *sender = p->ranks[rank_of(p, from)], *receiver = p->ranks[rank_of(p, to)];
  const value *whole = &p->m->values[v];
  grid_line line = layout_line(&p->plan->layout, AXIS_TP);
  op send = message_op(p, OP_SEND, v, direction, from, to),
     recv = message_op(p, OP_RECV, v, direction, to, from);
  type part = {.dtype = whole->type->dtype, .rank = 1, .dims = {type_count(whole->type) / line.ranks}};
  const char *name = arena_format(sender->store, "%s@to%d", whole->name, to);
  int sent = build_value(sender, op_across(sender->store, OP_OWN_PART, &send, line),
                         VALUES(value_on(p, rank_of(p, from), v)), name, &part);
  build_value(sender, send, VALUES(sent), NULL, NULL);
  int received = build_value(receiver, recv, NULL, 0, name, &part);
  return build_value(receiver, op_across(receiver->store, OP_ALL_GATHER, &recv, line), VALUES(received),
                     whole->name, whole->type);
}

static void deliver(delivery *p, int v, role direction, int from, int to) {
  if (value_on(p, rank_of(p, to), v) != NO_VALUE) return;
  bool in_parts = p->shared && p->shared[v] && direction != ROLE_OPTIMIZE &&
                  type_count(value_type(p->m, v)) % p->plan->layout.tp == 0;
  int received = in_parts ? add_partial_message(p, v, direction, from, to)
                          : add_message(p, v, direction, from, to, p->m->values[v].name);
  add_holder(p, &p->held[v], rank_of(p, to), received);
}

static void deliver_to_optimizer(delivery *p, int v, int rank) {
  deliver(p, v, ROLE_OPTIMIZE, p->first_stage[rank_of(p, value_op(p->m, v)->stage)], p->first_stage[rank]);
}

static void cross_cut(delivery *p, int to) {
  int kept = 0;
  for (int i = 0; i < p->travelling_count; i++) {
    int v = p->travelling[i];
    deliver(p, v, p->direction, p->stage, to);
    if (p->reach[v] != to) p->travelling[kept++] = v;
  }
  p->travelling_count = kept;
  p->stage = to;
}

/* The program runs up the stages, then down them. */
static void walk_to(delivery *p, role direction, int stage) {
  for (;;) {
    bool forward = p->direction == ROLE_FORWARD;
    int goal = p->direction == direction ? stage : forward ? p->plan->stage_count - 1 : 0;
    while (p->direction != ROLE_OPTIMIZE && p->stage != goal) cross_cut(p, p->stage + (forward ? 1 : -1));
    if (p->direction == direction) return;
    p->direction++;
  }
}

/* Copies the op to where `stage` and the present direction say, after whatever it lacks there. */
static void place_op(delivery *p, const op *o, int stage) {
  int rank = rank_of(p, stage);
  const int *args = op_args(p->m, o);
  for (int k = 0; k < o->arg_count; k++) {
    const op *maker = value_op(p->m, args[k]);
    if (value_on(p, rank, args[k]) == NO_VALUE) {
      if (maker->traits & TRAIT_MADE_AT_USE)
        place_op(p, maker, stage);
      else
        deliver_to_optimizer(p, args[k], rank);
    }
    p->map[args[k]] = value_on(p, rank, args[k]);
  }
  op header = *o;
  header.role = p->direction;
  header.stage = p->direction == ROLE_OPTIMIZE ? p->first_stage[rank] : stage;
  module_copy_op(p->ranks[rank], p->m, &header, p->map);
  for (int v = o->first_result; v < o->first_result + o->result_count; v++) {
    add_holder(p, &p->held[v], rank, p->map[v]);
    if (p->reach[v] != NO_STAGE) p->travelling[p->travelling_count++] = v;
    for (int h = p->wanted[v]; h >= 0; h = p->holders[h].next) deliver_to_optimizer(p, v, p->holders[h].rank);
  }
}

static void note_use(delivery *p, const op *user, int v) {
  const op *maker = value_op(p->m, v);
  p->used[v] = true;
  if ((maker->traits & TRAIT_MADE_AT_USE) || user->stage == NO_STAGE) return;
  int rank = rank_of(p, user->stage);
  if (rank == rank_of(p, maker->stage)) return;
  if (maker->role == ROLE_OPTIMIZE) { /* sent as soon as it is made, so that ranks update side by side */
    if (p->wanted[v] < 0 || p->holders[p->wanted[v]].rank != rank)
      add_holder(p, &p->wanted[v], rank, NO_VALUE);
  } else if (user->role != ROLE_OPTIMIZE) {
    bool further = maker->role == ROLE_FORWARD ? user->stage > p->reach[v] : user->stage < p->reach[v];
    if (further || p->reach[v] == NO_STAGE) p->reach[v] = user->stage;
  }
}

/* One rank updates a tied parameter, and the others get a copy. This comes last, so that none waits for it
 * before its own updates. */
static void share_update(delivery *p, const op *update) {
  int parameter = op_args(p->m, update)[0], owner = rank_of(p, update->stage);
  for (int h = p->held[parameter]; h >= 0; h = p->holders[h].next) {
    holder other = p->holders[h];
    if (other.rank == owner) continue;
    const char *name = arena_format(p->ranks[0]->store, "%s@updated", p->m->values[parameter].name);
    op assign = op_like(OP_ASSIGN, update);
    assign.stage = p->first_stage[other.rank];
    int updated = add_message(p, parameter, ROLE_OPTIMIZE, p->first_stage[owner], assign.stage, name);
    build_value(p->ranks[other.rank], assign, VALUES(other.value, updated), NULL, NULL);
  }
}

static void place_all(delivery *p) {
  for (int i = 0; i < p->m->op_count; i++) {
    const op *o = &p->m->ops[i];
    /* A parameter that nothing uses still needs a rank, to be saved from. */
    if ((o->traits & TRAIT_MADE_AT_USE) && (p->used[o->first_result] || !(o->traits & TRAIT_PERSISTS)))
      continue;
    walk_to(p, o->role, o->stage);
    if (o->stage != NO_STAGE) place_op(p, o, o->stage);
    for (int r = 0; o->stage == NO_STAGE && r < p->plan->rank_count; r++) place_op(p, o, p->first_stage[r]);
  }
  for (int i = 0; i < p->m->op_count; i++)
    if (p->m->ops[i].traits & TRAIT_UPDATES) share_update(p, &p->m->ops[i]);
}

/* With room for the ops of its stages, and a few messages and copies of ops that are made at their use. */
static void start_ranks(delivery *p, arena *store) {
  module_size *sizes = arena_alloc(p->scratch, (size_t)p->plan->rank_count, sizeof *sizes);
  for (int i = 0; i < p->m->op_count; i++)
    if (p->m->ops[i].stage != NO_STAGE) count_op(&sizes[rank_of(p, p->m->ops[i].stage)], &p->m->ops[i]);
  for (int r = 0; r < p->plan->rank_count; r++) {
    int spare = 16 + sizes[r].ops / 16;
    p->ranks[r] = module_derive(store, p->m);
    module_reserve(p->ranks[r],
                   (module_size){sizes[r].ops + spare, sizes[r].values + spare, sizes[r].args + spare});
  }
}

module **insert_messages(arena *store, const module *m, const ps_plan *plan) {
  arena *scratch = arena_new(store);
  size_t values = (size_t)m->value_count;
  delivery p = {.scratch = scratch,
                .m = m,
                .plan = plan,
                .ranks = arena_alloc(store, (size_t)plan->rank_count, sizeof *p.ranks),
                .first_stage = arena_ints(scratch, (size_t)plan->rank_count, 0),
                .holders = arena_grow(scratch, NULL, 0, sizeof *p.holders),
                .held = arena_ints(scratch, values, -1),
                .wanted = arena_ints(scratch, values, -1),
                .reach = arena_ints(scratch, values, NO_STAGE),
                .used = arena_alloc(scratch, values, sizeof *p.used),
                .shared = plan->layout.tp > 1 ? find_shared_by_tp(scratch, m) : NULL,
                .map = arena_ints(scratch, values, NO_VALUE),
                .travelling = arena_ints(scratch, values, NO_VALUE),
                .direction = ROLE_FORWARD};
  start_ranks(&p, store);
  for (int s = plan->stage_count - 1; s >= 0; s--) p.first_stage[plan->stage_rank[s]] = s;
  for (int i = 0; i < m->op_count; i++)
    for (int k = 0; k < m->ops[i].arg_count; k++) note_use(&p, &m->ops[i], op_args(m, &m->ops[i])[k]);
  place_all(&p);
  arena_free(scratch);
  return p.ranks;
}
