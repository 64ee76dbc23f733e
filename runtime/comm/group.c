/* Making groups, and keeping them by their members. */
#include <inttypes.h>
#include <string.h>

#include "runtime/comm/world.h"

static void check_host(const transport_host *host) { member_check((member *)host); }

static void share(const transport_host *host, const char *key, const int *members, void *data, size_t bytes) {
  member *m = (member *)host;
  if (members[0] == host->rank) {
    store_set(&m->store, key, data, bytes);
    return;
  }
  arena *scratch = arena_new(m->arena);
  size_t length;
  const char *value = store_get(&m->store, scratch, key, &length);
  if (length != bytes)
    member_fail(m, PS_ERROR_RUN, "rank %d runs another version of the transport", members[0]);
  memcpy(data, value, bytes);
  arena_free(scratch);
}

static ps_group *connect_group(member *m, const char *name, const int *members, int size, int rank,
                               traffic use) {
  arena *a = m->arena;
  ps_group *group = arena_alloc(a, 1, sizeof *group);
  *group = (ps_group){m, NULL, arena_copy(a, members, (size_t)size, sizeof *members), rank, size};
  const char *key =
      arena_format(a, "group-%d-%d-%016" PRIx64, members[0], size, name_hash(name, strlen(name)));
  rank_wait outer;
  member_begin_wait(m, &outer, "to connect", "a group", NULL, NO_RANK);
  group->communicator = m->transport->table->connect(m->transport, key, group->members, size, rank, use);
  member_end_wait(m, &outer);
  size_t number = m->group_numbers.count;
  m->groups = arena_grow(a, m->groups, number, sizeof *m->groups);
  m->groups[number] = group;
  name_map_add(&m->group_numbers, arena_string(a, name, strlen(name)), (int)number);
  return group;
}

static ps_group *group_of(member *m, arena *scratch, const int *members, int size, int rank, traffic use) {
  writer name = {.arena = scratch};
  write_format(&name, "%d: ", use);
  for (int i = 0; i < size; i++) write_format(&name, "%d ", members[i]);
  int number = name_map_get(&m->group_numbers, writer_text(&name));
  return number >= 0 ? m->groups[number] : connect_group(m, writer_text(&name), members, size, rank, use);
}

static ps_group *find_subgroup(ps_group *group, arena *scratch, const int *ranks, int count, traffic use) {
  ps_context *context = scratch->context;
  if (count < 1 || count > group->size || !ranks)
    fail(context, PS_ERROR_USAGE, "a subgroup needs from 1 to %d ranks, not %d", group->size, count);
  int *members = arena_ints(scratch, (size_t)count, 0), *place = arena_ints(scratch, (size_t)group->size, -1);
  for (int i = 0; i < count; i++) {
    if (ranks[i] < 0 || ranks[i] >= group->size)
      fail(context, PS_ERROR_USAGE, "there is no rank %d in a group of %d", ranks[i], group->size);
    if (place[ranks[i]] >= 0) fail(context, PS_ERROR_USAGE, "a subgroup lists rank %d twice", ranks[i]);
    place[ranks[i]] = i;
    members[i] = group->members[ranks[i]];
  }
  if (place[group->rank] < 0)
    fail(context, PS_ERROR_USAGE, "rank %d asks for a subgroup that it is not in", group->rank);
  return group_of(group->member, scratch, members, count, place[group->rank], use);
}

ps_group *group_for_traffic(ps_group *group, const int *ranks, int count, traffic use) {
  arena *scratch = arena_new(group->member->arena);
  ps_group *subgroup = find_subgroup(group, scratch, ranks, count, use);
  arena_free(scratch);
  return subgroup;
}

ps_group *group_subgroup(ps_group *group, const int *ranks, int count) {
  return group_for_traffic(group, ranks, count, TRAFFIC_ANY);
}

ps_status ps_group_subgroup(ps_group *group, const int *ranks, int count, ps_group **subgroup) {
  trap t;
  if (TRAP(group->member->context, &t))
    *subgroup = find_subgroup(group, &t.scratch, ranks, count, TRAFFIC_ANY);
  return trap_close(&t);
}

void member_join(member *m, arena *a) {
  m->arena = m->group_numbers.arena = a;
  m->host.share = share;
  m->host.check = check_host;
}

ps_group *member_connect(member *m, const transport_table *table, wire *w) {
  transport *opened = table ? table->open(m->arena, &m->host) : wire_transport_open(m->arena, &m->host, w);
  pthread_mutex_lock(&m->transport_lock);
  m->transport = opened;
  pthread_mutex_unlock(&m->transport_lock);
  arena *scratch = arena_new(m->arena);
  int *everyone = arena_ints(scratch, (size_t)m->host.size, 0);
  for (int r = 0; r < m->host.size; r++) everyone[r] = r;
  ps_group *group = group_of(m, scratch, everyone, m->host.size, m->host.rank, TRAFFIC_ANY);
  arena_free(scratch);
  return group;
}

/* Each rank takes its peers in rising order. So the least pair that is left can always go ahead. */
void group_warm_up(ps_group *group, const bool *peers) {
  member *m = group->member;
  for (int r = 0; m->transport->table->warm_up && r < group->size; r++) {
    if (!peers[r] || r == group->rank) continue;
    rank_wait outer;
    member_begin_wait(m, &outer, "to make", "a connection", "with", group->members[r]);
    m->transport->table->warm_up(group->communicator, r);
    member_end_wait(m, &outer);
  }
}

void group_rehearse(ps_group *group, const operation *operations, int count, const char *what) {
  member *m = group->member;
  if (!m->transport->table->rehearse) return;
  rank_wait outer;
  member_begin_wait(m, &outer, "to connect for", what, NULL, NO_RANK);
  m->transport->table->rehearse(group->communicator, operations, count);
  member_end_wait(m, &outer);
}

int ps_group_rank(const ps_group *group) { return group->rank; }
int ps_group_size(const ps_group *group) { return group->size; }
int ps_group_local_rank(const ps_group *group) { return group->member->host.local_rank; }
void ps_group_set_stream(ps_group *group, void *stream) { group->member->stream = stream; }
