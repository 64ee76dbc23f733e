/* Lays out each sub-program's values once, whatever the number of jobs: see ir/base/memory_map.h. */
#include "passes/memory/place_memory.h"

#include "ir/dialect.h"
#include "passes/memory/address_space.h"

enum { NO_CELL = -1, NO_GROUP = -1 };

/* A buffer that outlives its job: it has a name, persists, or is sent. */
typedef struct cell {
  int64_t bytes;
  slot slot;
  int chain;   /* its users so far */
  int made_in; /* the latest sub-program to make it */
  int sent_in; /* and to send it */
  bool persists, placed;
} cell;

/* For each link of a chain of users: the links that extend it by the present sub-program, and its group. */
typedef struct link_state {
  int longer[2], group;
} link_state;

typedef struct layout {
  arena *scratch;
  const rank_plan *rank;
  memory_map *map;
  const shared_names *names;
  int *cell_of_name;
  cell *cells;
  int cell_count;
  int **cell_of; /* [sub-program][value] */
  frame_user *users;
  link_state *links;
  int link_count;
} layout;

static int add_cell(layout *l, const module *m, int v, bool persists) {
  l->cells = arena_grow(l->scratch, l->cells, (size_t)l->cell_count, sizeof *l->cells);
  l->cells[l->cell_count] =
      (cell){.bytes = type_footprint(value_type(m, v)), .made_in = -1, .sent_in = -1, .persists = persists};
  return l->cell_count++;
}

/* A micro-batch runs `backward` or its halves, never both, so both may make one name. */
static bool are_alternatives(const sub_program *a, const sub_program *b) {
  job_type first = a->type < b->type ? a->type : b->type, second = a->type < b->type ? b->type : a->type;
  return a->stage == b->stage && first == JOB_BACKWARD &&
         (second == JOB_BACKWARD_B || second == JOB_BACKWARD_W);
}

/* Ties the op's value to its name's cell. False where that cannot be. */
static bool bind_name(layout *l, int p, const op *o, int name, int v) {
  const module *m = l->rank->programs[p].body;
  int *own = &l->cell_of[p][v];
  if (l->cell_of_name[name] == NO_CELL) l->cell_of_name[name] = *own == NO_CELL ? l->cell_count : *own;
  int named = l->cell_of_name[name];
  if (*own != NO_CELL) return named == *own;
  bool takes = o->traits & TRAIT_TAKES; /* with no cell yet, it comes from outside the plan */
  bool is_new = named == l->cell_count;
  if (is_new) add_cell(l, m, v, takes || m->dialect->persists(m, v));
  cell *c = &l->cells[ *own = named];
  if (c->bytes != type_footprint(value_type(m, v))) return false;
  if (takes || (o->traits & TRAIT_PERSISTS)) return takes || c->persists;
  if (c->persists && !is_new) return false; /* it would write over a parameter or a state */
  if (c->made_in >= 0 && !are_alternatives(&l->rank->programs[p], &l->rank->programs[c->made_in]))
    return false;
  c->made_in = p;
  return true;
}

static int add_link(layout *l, frame_user user) {
  l->users = arena_grow(l->scratch, l->users, (size_t)l->link_count, sizeof *l->users);
  l->links = arena_grow(l->scratch, l->links, (size_t)l->link_count, sizeof *l->links);
  l->users[l->link_count] = user;
  l->links[l->link_count] = (link_state){.group = NO_GROUP};
  return l->link_count++;
}

static void add_user(layout *l, cell *c, int p) {
  if (l->users[c->chain].program == p) return;
  bool sends = c->sent_in == p;
  int longer = l->links[c->chain].longer[sends];
  if (l->users[longer].program != p) {
    longer = add_link(l, (frame_user){p, sends, c->chain});
    l->links[c->chain].longer[sends] = longer;
  }
  c->chain = longer;
}

static bool find_cells(layout *l, int p) {
  const module *m = l->rank->programs[p].body;
  int *cell_of = l->cell_of[p] = arena_ints(l->scratch, (size_t)m->value_count, NO_CELL);
  for (int i = 0; i < m->op_count; i++) {
    int v = op_shared_value(m, &m->ops[i]);
    if (v != NO_VALUE && !bind_name(l, p, &m->ops[i], l->names->of_op[p][i], v)) return false;
  }
  for (int i = 0; i < m->op_count; i++) {
    if (!(m->ops[i].traits & TRAIT_SENDS)) continue;
    int v = op_args(m, &m->ops[i])[0];
    if (cell_of[v] == NO_CELL) cell_of[v] = add_cell(l, m, v, m->dialect->persists(m, v));
    l->cells[cell_of[v]].sent_in = p;
  }
  for (int v = 0; v < m->value_count; v++) {
    if (type_footprint(value_type(m, v)) < 0) return false;
    if (cell_of[v] == NO_CELL && m->dialect->persists(m, v)) cell_of[v] = add_cell(l, m, v, true);
    if (cell_of[v] != NO_CELL) add_user(l, &l->cells[cell_of[v]], p);
  }
  return true;
}

/* Places those that persist, and returns the others that more than one job needs. */
static kept_groups group_cells(layout *l) {
  kept_groups kept = {.users = l->users,
                      .chains = arena_ints(l->scratch, (size_t)l->link_count, 0),
                      .values = arena_alloc(l->scratch, (size_t)l->cell_count, sizeof *kept.values)};
  for (cell *c = l->cells; c < l->cells + l->cell_count; c++) {
    c->placed = c->persists || l->users[c->chain].sends || l->users[c->chain].earlier;
    if (c->persists) {
      c->slot = (slot){NO_FRAME, l->map->persistent_bytes};
      l->map->persistent_bytes = add_bytes(l->scratch->context, c->slot.offset, aligned_bytes(c->bytes));
    } else if (c->placed) {
      int *group = &l->links[c->chain].group;
      if (*group == NO_GROUP) kept.chains[ *group = kept.group_count++] = c->chain;
      kept.values[kept.value_count++] = (kept_value){*group, aligned_bytes(c->bytes), &c->slot};
    }
  }
  return kept;
}

static const cell *placed_cell(const layout *l, int p, int v) {
  return l->cell_of[p][v] != NO_CELL && l->cells[l->cell_of[p][v]].placed ? &l->cells[l->cell_of[p][v]]
                                                                          : NULL;
}

/* Each value's last op; or the op count, for one that has no place in scratch or keeps it to the end. */
static int *find_last_uses(arena *a, const layout *l, int p) {
  const module *m = l->rank->programs[p].body;
  int *last = arena_ints(a, (size_t)m->value_count, 0);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    for (int k = 0; k < o->arg_count; k++)
      if (op_args(m, o)[k] != NO_VALUE && last[op_args(m, o)[k]] < i) last[op_args(m, o)[k]] = i;
    for (int v = o->first_result; v < o->first_result + o->result_count; v++)
      last[v] = placed_cell(l, p, v) || (o->traits & TRAIT_RECEIVES) ? m->op_count : i;
  }
  return last;
}

typedef struct scratch_use {
  int64_t reach, most_live;
} scratch_use;

static scratch_use place_scratch(layout *l, int p, slot *slots) {
  const module *m = l->rank->programs[p].body;
  arena *a = arena_new(l->scratch);
  int *last = find_last_uses(a, l, p);
  int64_t base = l->map->persistent_bytes;
  address_space space = {.context = a->context};
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    for (int v = o->first_result; v < o->first_result + o->result_count; v++)
      if (!placed_cell(l, p, v))
        slots[v] =
            (slot){NO_FRAME, base + space_take(&space, aligned_bytes(type_footprint(value_type(m, v))))};
    for (int k = 0; k < o->arg_count + o->result_count; k++) {
      int v = k < o->arg_count ? op_args(m, o)[k] : o->first_result + k - o->arg_count;
      if (v == NO_VALUE || last[v] != i) continue;
      space_give_back(&space, slots[v].offset - base, aligned_bytes(type_footprint(value_type(m, v))));
      last[v] = -1;
    }
  }
  if (space.peak > l->map->scratch_bytes) l->map->scratch_bytes = space.peak;
  arena_free(a);
  return (scratch_use){space.peak, space.most_live};
}

static void place_values(layout *l, ps_plan *plan) {
  const rank_plan *rank = l->rank;
  memory_map *map = l->map;
  kept_groups kept = group_cells(l);
  scratch_use *uses = arena_alloc(l->scratch, (size_t)rank->program_count, sizeof *uses);
  int64_t *scratch_of_job = arena_alloc(l->scratch, (size_t)rank->jobs.count, sizeof *scratch_of_job);
  map->slots = arena_alloc(plan->arena, (size_t)rank->program_count, sizeof *map->slots);
  for (int p = 0; p < rank->program_count; p++) {
    map->slots[p] = arena_alloc(plan->arena, (size_t)rank->programs[p].body->value_count, sizeof(slot));
    uses[p] = place_scratch(l, p, map->slots[p]);
  }
  for (int i = 0; i < rank->jobs.count; i++)
    scratch_of_job[i] = uses[plan_program_index(plan, rank->jobs.items[i])].reach;
  place_frames(l->scratch, plan, rank, map, &kept, scratch_of_job);
  for (int p = 0; p < rank->program_count; p++)
    for (int v = 0; v < rank->programs[p].body->value_count; v++)
      if (placed_cell(l, p, v)) map->slots[p][v] = placed_cell(l, p, v)->slot;
  for (int i = 0; i < rank->jobs.count; i++)
    map->live_bytes[i] +=
        map->persistent_bytes + uses[plan_program_index(plan, rank->jobs.items[i])].most_live;
}

const memory_map *place_memory(ps_plan *plan, const rank_plan *rank, const shared_names *names) {
  arena *scratch = arena_new(plan->arena);
  size_t programs = (size_t)rank->program_count;
  layout l = {.scratch = scratch, .rank = rank, .names = names};
  l.cell_of_name = arena_ints(scratch, (size_t)names->count, NO_CELL);
  l.map = arena_alloc(plan->arena, 1, sizeof *l.map);
  l.cells = arena_grow(scratch, NULL, 0, sizeof *l.cells);
  l.cell_of = arena_alloc(scratch, programs, sizeof *l.cell_of);
  add_link(&l, (frame_user){.program = -1});
  bool known = true;
  for (int i = 0; known && i < rank->jobs.count; i++) { /* in job order, so that makers come before takers */
    int p = plan_program_index(plan, rank->jobs.items[i]);
    if (!l.cell_of[p]) known = find_cells(&l, p);
  }
  if (known) place_values(&l, plan);
  arena_free(scratch);
  return known ? l.map : NULL;
}
