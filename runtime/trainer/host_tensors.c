/* Checkpoints of a host's own tensors. The ranks tell each other what they hold, which gives the catalog that
 * a plan would; from there on they save and load as a run does. */
#include <inttypes.h>
#include <stdlib.h>

#include "runtime/checkpoint/shelf.h"
#include "runtime/comm/world.h"
#include "runtime/trainer/run.h"

typedef struct told_part {
  char name[MAX_NAME + 1];
  int64_t holder, element;
  box whole, part;
} told_part;

static void tell(ps_context *context, const ps_tensor_part *given, int holder, told_part *told) {
  if (!given->name || strlen(given->name) > MAX_NAME || (unsigned)given->dtype >= DTYPE_OTHER ||
      given->rank < 0 || given->rank > MAX_RANK || (given->rank && !given->whole) ||
      !given->offset != !given->shape)
    fail(context, PS_ERROR_USAGE,
         "a tensor needs a name of up to %d characters, a known element type, up to %d axes, and both or "
         "neither of an offset and a shape",
         MAX_NAME, MAX_RANK);
  memcpy(told->name, given->name, strlen(given->name));
  told->holder = holder;
  told->element = given->dtype;
  told->whole.rank = told->part.rank = given->rank;
  for (int i = 0; i < given->rank; i++) {
    int64_t size = told->whole.shape[i] = given->whole[i],
            offset = told->part.offset[i] = given->offset ? given->offset[i] : 0;
    told->part.shape[i] = given->shape ? given->shape[i] : size;
    if (offset < 0 || told->part.shape[i] < 0 || size < offset || told->part.shape[i] > size - offset)
      fail(context, PS_ERROR_USAGE, "the part of %s lies outside it along axis %d", given->name, i);
  }
}

static int by_name_and_holder(const void *left, const void *right) {
  const told_part *a = left, *b = right;
  int order = strcmp(a->name, b->name);
  return order ? order : (int)(a->holder - b->holder);
}

/* Every rank's, in order of name and then of rank. */
static told_part *gather_parts(rank_run *run, const ps_tensor_part *parts, size_t count, int64_t *total) {
  int rank = run->self->rank, size = run->self->size;
  int64_t *counts = arena_alloc(run->arena, (size_t)size, sizeof *counts), first = 0;
  counts[rank] = (int64_t)count;
  link_maximum(&run->link, counts, size, "the ranks' numbers of tensors");
  for (int r = 0; r < size; *total += counts[r++]) first += r < rank ? counts[r] : 0;
  told_part *all = arena_alloc(run->arena, (size_t)*total, sizeof *all);
  for (size_t i = 0; i < count; i++) tell(run->arena->context, &parts[i], rank, &all[first + (int64_t)i]);
  const int64_t each = sizeof *all;
  if (rank) link_send(&run->link, all + first, counts[rank] * each, 0, "the ranks' tensors");
  if (rank) link_recv(&run->link, all, *total * each, 0, "the ranks' tensors");
  first = counts[0];
  for (int r = 1; !rank && r < size; first += counts[r++])
    link_recv(&run->link, all + first, counts[r] * each, r, "the ranks' tensors");
  for (int r = 1; !rank && r < size; r++) link_send(&run->link, all, *total * each, r, "the ranks' tensors");
  qsort(all, (size_t)*total, sizeof *all, by_name_and_holder);
  return all;
}

static void add_holding(arena *a, held_tensor *t, const told_part *told) {
  type whole = {.dtype = (dtype)told->element, .rank = told->whole.rank};
  memcpy(whole.dims, told->whole.shape, sizeof whole.dims);
  if (!t->name) *t = (held_tensor){.name = told->name, .whole = whole};
  if (!type_equal(&t->whole, &whole) || type_bytes(&whole) < 0 || holding_of(t, (int)told->holder))
    fail(a->context, PS_ERROR_USAGE,
         "rank %d gives %s twice, too large, or with another type than a rank before it", (int)told->holder,
         t->name);
  if (!box_count(&told->part)) return;
  holding added = {(int)told->holder, told->part, true};
  for (int i = 0; i < t->holding_count; i++) added.primary &= !box_equal(&t->holdings[i].part, &added.part);
  t->holdings = arena_grow(a, t->holdings, (size_t)t->holding_count, sizeof added);
  t->holdings[t->holding_count++] = added;
}

static void require_cover(ps_context *context, const held_tensor *t) {
  int64_t count = 0;
  bool overlaps = false;
  for (const holding *h = t->holdings; h < t->holdings + t->holding_count; h++) {
    count += h->primary ? box_count(&h->part) : 0;
    box shared;
    for (const holding *other = t->holdings; h->primary && other < h; other++)
      overlaps |= other->primary && box_intersect(&h->part, &other->part, &shared);
  }
  if (overlaps || count != type_count(&t->whole))
    fail(context, PS_ERROR_USAGE, "the ranks' parts of %s %s", t->name,
         overlaps ? "overlap" : "do not cover it");
}

/* A run with no plan, whose parameters are the parts. */
static rank_run *open_parts(arena *a, ps_group *group, run_setup *setup, const ps_tensor_part *parts,
                            size_t count) {
  launched_rank *self =
      arena_copy(a, &(launched_rank){.arena = a, .world = group, .rank = group->rank, .size = group->size}, 1,
                 sizeof *self);
  rank_run *run = arena_copy(
      a, &(rank_run){.setup = setup, .self = self, .arena = a, .view.rank = self->rank}, 1, sizeof *run);
  run->device = device_table_named(a, "cpu")->open(a, 0, 1);
  run->link = host_link_open(self, run->device);
  int64_t total = 0;
  const told_part *all = gather_parts(run, parts, count, &total);
  catalog *c = arena_alloc(a, 1, sizeof *c);
  held_tensors *listed = &c->parameters;
  *listed = (held_tensors){.items = arena_alloc(a, (size_t)total, sizeof *listed->items), .by_name.arena = a};
  for (const told_part *told = all; told < all + total; told++) {
    add_holding(a, &listed->items[name_map_add(&listed->by_name, told->name, listed->count)], told);
    listed->count = (int)listed->by_name.count;
  }
  setup->catalog = c;
  run->buffers = arena_alloc(a, (size_t)listed->count, sizeof *run->buffers);
  for (size_t i = 0; i < count; i++)
    run->buffers[name_map_get(&listed->by_name, parts[i].name)] = parts[i].data;
  return run;
}

static void save(arena *a, ps_group *group, const char *folder, int64_t step, const ps_tensor_part *parts,
                 size_t count) {
  if (!folder || step < 0)
    fail(a->context, PS_ERROR_USAGE, "a checkpoint needs a folder, and a step of 0 or more");
  run_setup setup = {.options.checkpoint = folder, .owns_checkpoints = true, .first_step = step + 1};
  const char *newest = find_checkpoint(a, folder);
  if (newest && checkpoint_read(a, newest)->step >= step)
    fail(a->context, PS_ERROR_INPUT,
         "%s is there already, and is not before step %" PRId64 "; name another folder", newest, step);
  rank_run *run = open_parts(a, group, &setup, parts, count);
  for (int i = 0; i < setup.catalog->parameters.count; i++)
    require_cover(a->context, &setup.catalog->parameters.items[i]);
  int64_t ends[] = {step, -step};
  link_maximum(&run->link, ends, 2, "the step");
  if (ends[0] != -ends[1])
    fail(a->context, PS_ERROR_USAGE, "the ranks give different steps for one checkpoint");
  survey_starting_tensors(run);
  open_checkpoints(run);
  save_checkpoint(run, step);
}

static int64_t load(arena *a, ps_group *group, const char *folder, const ps_tensor_part *parts,
                    size_t count) {
  if (!folder) fail(a->context, PS_ERROR_USAGE, "name the checkpoint's folder");
  run_setup setup = {.stored = checkpoint_read(a, need_checkpoint(a, folder)),
                     .reshard_method = reshard_method_named(a, NULL)};
  rank_run *run = open_parts(a, group, &setup, parts, count);
  checkpoint_check_fits(a, setup.stored, setup.catalog, false);
  restore_tensors(run);
  return setup.stored->step;
}

ps_status ps_tensors_save(ps_group *group, const char *folder, int64_t step, const ps_tensor_part *parts,
                          size_t count) {
  trap t;
  if (TRAP(group->member->context, &t)) save(&t.scratch, group, folder, step, parts, count);
  return trap_close(&t);
}

ps_status ps_tensors_load(ps_group *group, const char *folder, const ps_tensor_part *parts, size_t count,
                          int64_t *step) {
  trap t;
  if (TRAP(group->member->context, &t)) {
    int64_t found = load(&t.scratch, group, folder, parts, count);
    if (step) *step = found;
  }
  return trap_close(&t);
}
