/* Our methods get an arena as their `user`, and fail through its context. Each goes through the items in the
 * one order that all ranks have, so none can deadlock, even where sends block. */
#include "runtime/restore/methods.h"

#include <strings.h>

#include "ir/base/registry.h"
#include "runtime/comm/group.h"
#include "runtime/data/rank_view.h"
#include "runtime/restore/rounds.h"

static void broadcast_item(ps_group *group, const ps_reshard_item *item, int root) {
  operation o = {OPERATION_BROADCAST, (dtype)item->dtype, .peer = root, .output = item->data,
                 .count = item->count};
  group_run(group, &o, 1, item->tensor);
}

static ps_status broadcast(void *scratch, ps_group *world, const ps_reshard_batch *batch) {
  (void)scratch;
  for (int i = 0; i < batch->item_count; i++) broadcast_item(world, &batch->items[i], batch->items[i].source);
  return PS_OK;
}

static int position_in(const ps_rank_list *group, int rank) {
  for (int i = 0; i < group->count; i++)
    if (group->ranks[i] == rank) return i;
  return -1;
}

static bool covers(const ps_rank_list *group, const ps_reshard_item *item) {
  bool covered = position_in(group, item->source) >= 0;
  for (int i = 0; covered && i < item->destination_count; i++)
    covered = position_in(group, item->destinations[i]) >= 0;
  return covered;
}

static int smallest_cover(const ps_reshard_batch *batch, const ps_reshard_item *item) {
  int best = batch->group_count - 1;
  for (int g = 0; g < batch->group_count; g++)
    if (batch->groups[g].count < batch->groups[best].count && covers(&batch->groups[g], item)) best = g;
  return best;
}

static ps_status multi_group_broadcast(void *scratch, ps_group *world, const ps_reshard_batch *batch) {
  rank_lists used = {arena_alloc(scratch, (size_t)batch->group_count, sizeof *used.items), 0};
  int *used_as = arena_ints(scratch, (size_t)batch->group_count, -1);
  int *group_of_item = arena_ints(scratch, (size_t)batch->item_count, 0);
  for (int i = 0; i < batch->item_count; i++) {
    int g = smallest_cover(batch, &batch->items[i]);
    if (used_as[g] < 0) used.items[used_as[g] = used.count++] = batch->groups[g];
    group_of_item[i] = used_as[g];
  }
  const int *rounds = assign_rounds(scratch, used.items, used.count, ps_group_size(world));
  int *mine = arena_ints(scratch, (size_t)used.count, -1); /* a rank has at most one group in a round */
  for (int g = 0; g < used.count; g++)
    if (position_in(&used.items[g], ps_group_rank(world)) >= 0) mine[rounds[g]] = g;
  for (int round = 0; round < used.count; round++) {
    if (mine[round] < 0) continue;
    const ps_rank_list *members = &used.items[mine[round]];
    bool is_world = mine[round] == used_as[batch->group_count - 1];
    ps_group *group = is_world ? world : group_subgroup(world, members->ranks, members->count);
    for (int i = 0; i < batch->item_count; i++)
      if (group_of_item[i] == mine[round])
        broadcast_item(group, &batch->items[i], position_in(members, batch->items[i].source));
  }
  return PS_OK;
}

typedef struct transfers {
  operation *items;
  int count;
} transfers;

static void add_transfers(arena *a, transfers *list, const ps_reshard_item *item, int rank) {
  for (int i = 0; i < item->destination_count; i++) {
    if (rank != item->source && rank != item->destinations[i]) continue;
    operation o = {.dtype = (dtype)item->dtype, .count = item->count};
    if (rank == item->source)
      o.kind = OPERATION_SEND, o.peer = item->destinations[i], o.input = item->data;
    else
      o.kind = OPERATION_RECV, o.peer = item->source, o.output = item->data;
    list->items = arena_grow(a, list->items, (size_t)list->count, sizeof *list->items);
    list->items[list->count++] = o;
  }
}

static ps_status send_recv(void *scratch, ps_group *world, const ps_reshard_batch *batch) {
  for (int i = 0; i < batch->item_count; i++) {
    transfers list = {0};
    add_transfers(scratch, &list, &batch->items[i], ps_group_rank(world));
    for (int k = 0; k < list.count; k++) group_run(world, &list.items[k], 1, batch->items[i].tensor);
  }
  return PS_OK;
}

static ps_status grouped_send_recv(void *scratch, ps_group *world, const ps_reshard_batch *batch) {
  transfers list = {0};
  for (int i = 0; i < batch->item_count; i++)
    add_transfers(scratch, &list, &batch->items[i], ps_group_rank(world));
  if (list.count) group_run(world, list.items, list.count, "a batch of the checkpoint");
  return PS_OK;
}

/* The last is the default. */
static const ps_reshard_method ours[] = {
    {.name = "broadcast", .move = broadcast},
    {.name = "multi_group_broadcast", .move = multi_group_broadcast},
    {.name = "send_recv", .move = send_recv},
    {.name = "grouped_send_recv", .move = grouped_send_recv},
};
enum { OUR_COUNT = sizeof ours / sizeof *ours };

static const ps_reshard_method *find_ours(const char *name) {
  for (int i = 0; i < OUR_COUNT; i++)
    if (strcasecmp(ours[i].name, name) == 0) return &ours[i];
  return NULL;
}

static void register_method(ps_context *context, const ps_reshard_method *given) {
  ps_reshard_method method;
  read_options(context, &method, sizeof method, given);
  if (!method.name || !method.move)
    fail(context, PS_ERROR_USAGE, "a reshard method needs a name and a `move` function");
  registry_entry *entry = registry_add(context, ENTRY_RESHARD_METHOD, method.name, find_ours(method.name),
                                       &method, sizeof method);
  ((ps_reshard_method *)entry->definition)->name = entry->name; /* the caller's need not last */
}

ps_status ps_context_register_reshard_method(ps_context *context, const ps_reshard_method *method) {
  trap t;
  if (TRAP(context, &t)) register_method(context, method);
  return trap_close(&t);
}

const ps_reshard_method *reshard_method_named(arena *a, const char *name) {
  const ps_reshard_method *method = name ? find_ours(name) : &ours[OUR_COUNT - 1];
  if (!method) method = registry_find(a->context, ENTRY_RESHARD_METHOD, name);
  if (method) return method;
  writer known = {.arena = a};
  for (int i = 0; i < OUR_COUNT; i++) write_format(&known, "%s%s", i ? ", " : "", ours[i].name);
  write_registered_names(&known, ENTRY_RESHARD_METHOD);
  fail(a->context, PS_ERROR_USAGE, "there is no reshard method '%s'; there are %s", name,
       writer_text(&known));
}

void reshard_method_move(arena *scratch, const ps_reshard_method *method, ps_group *world,
                         const ps_reshard_batch *batch) {
  before_callback(scratch->context);
  ps_status status = method->move(find_ours(method->name) ? scratch : method->user, world, batch);
  if (status != PS_OK && !ps_context_error(scratch->context)[0])
    notify(scratch->context, PS_ERROR, (location){0}, "the reshard method '%s' failed", method->name);
  /* It may have left transfers in flight. Giving them up tells the other ranks the cause, so that comes
   * first. */
  if (status != PS_OK) group_abandon(world);
  fail_unless_ok(scratch->context, status);
  group_drain(world);
}

static void add_group(arena *a, rank_lists *groups, ps_rank_list group) {
  groups->items = arena_grow(a, groups->items, (size_t)groups->count, sizeof *groups->items);
  groups->items[groups->count++] = group;
}

static void add_line(arena *a, rank_lists *groups, int first, int stride, int count) {
  int *ranks = arena_ints(a, (size_t)count, 0);
  for (int i = 0; i < count; i++) ranks[i] = first + i * stride;
  add_group(a, groups, (ps_rank_list){ranks, count});
}

static bool is_sound(const ps_rank_list *group, int rank_count) {
  bool sound = group->ranks && group->count > 0;
  for (int i = 0; sound && i < group->count; i++)
    sound = group->ranks[i] >= 0 && group->ranks[i] < rank_count && position_in(group, group->ranks[i]) == i;
  return sound;
}

rank_lists reshard_groups(arena *a, const ps_plan *plan, const ps_rank_list *given, size_t given_count) {
  rank_lists groups = {0};
  int sizes[MAX_VIEW_AXES], rank_count = rank_view_count(plan), axes = rank_view_axes(plan, sizes);
  for (size_t i = 0; i < given_count; i++) {
    if (!given || !is_sound(&given[i], rank_count))
      fail(a->context, PS_ERROR_USAGE, "reshard group %zu must list different ranks below %d", i, rank_count);
    add_group(a, &groups, given[i]);
  }
  for (int axis = axes - 1, stride = 1; !given_count && axis >= 0; stride *= sizes[axis--])
    for (int first = 0; sizes[axis] > 1 && first < rank_count; first++)
      if (first / stride % sizes[axis] == 0) add_line(a, &groups, first, stride, sizes[axis]);
  add_line(a, &groups, 0, 1, rank_count);
  return groups;
}
