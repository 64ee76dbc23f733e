/* The key-value store, over any meeting. */
#include <string.h>

#include "runtime/comm/world.h"

enum { RUNTIME_KEY = 'r', USER_KEY = 'u' };

static store_query query_for(ps_store *store, store_verb verb, char owner, const char *key) {
  if (!key || strlen(key) > MAX_STORE_KEY)
    fail(store->member->context, PS_ERROR_USAGE, "a store key must be a text of at most %d bytes",
         MAX_STORE_KEY);
  store_query query = {.verb = verb, .key = {owner}};
  memcpy(query.key + 1, key, strlen(key));
  return query;
}

/* Asks until the store can answer; or, if `timeout` is above 0, for that long. */
static store_answer ask(ps_store *store, arena *a, const store_query *query, double timeout) {
  member *m = store->member;
  meeting *place = m->world->meeting;
  const char *key = query->key + 1;
  member_check(m);
  rank_wait outer;
  member_begin_wait(m, &outer, "for the store's key", key, NULL, NO_RANK);
  store_answer answer;
  for (double start = monotonic_seconds();; back_off(start, 0, 0.02)) {
    answer = place->table->ask(place, a, &m->host, query);
    if (answer.outcome != STORE_NOT_YET || (timeout > 0 && monotonic_seconds() - start >= timeout)) break;
    member_check(m);
  }
  member_end_wait(m, &outer);
  if (answer.outcome == STORE_NOT_YET)
    fail(m->context, PS_ERROR_TIMEOUT, "the store's key %s was not set within %g s", key, timeout);
  if (answer.outcome == STORE_NOT_A_NUMBER)
    fail(m->context, PS_ERROR_USAGE, "cannot add to the store's key %s: the sum is not a 64-bit integer",
         key);
  if (answer.outcome == STORE_NO_MEMORY)
    fail(m->context, PS_ERROR_MEMORY, "out of memory: the store is full");
  return answer;
}

static void set_key(ps_store *store, arena *a, char owner, const char *key, const void *value,
                    size_t length) {
  store_query query = query_for(store, STORE_SET, owner, key);
  if (length > MAX_STORE_VALUE || (length && !value))
    fail(a->context, PS_ERROR_USAGE, "the value of the store's key %s must be of at most 1 MiB", key);
  query.value = value;
  query.length = length;
  ask(store, a, &query, 0);
}

static store_answer get_key(ps_store *store, arena *a, char owner, const char *key, double timeout) {
  store_query query = query_for(store, STORE_GET, owner, key);
  return ask(store, a, &query, timeout);
}

static int64_t add_to_key(ps_store *store, arena *a, const char *key, int64_t amount) {
  store_query query = query_for(store, STORE_ADD, USER_KEY, key);
  query.amount = amount;
  return ask(store, a, &query, 0).sum;
}

void store_set(ps_store *store, const char *key, const void *value, size_t length) {
  arena *scratch = arena_new(store->member->arena);
  set_key(store, scratch, RUNTIME_KEY, key, value, length);
  arena_free(scratch);
}

const char *store_get(ps_store *store, arena *a, const char *key, size_t *length) {
  store_answer answer = get_key(store, a, RUNTIME_KEY, key, 0);
  if (length) *length = answer.length;
  return answer.value;
}

ps_store *ps_group_store(ps_group *group) { return &group->member->store; }

ps_status ps_store_set(ps_store *store, const char *key, const void *value, size_t length) {
  trap t;
  if (TRAP(store->member->context, &t)) set_key(store, &t.scratch, USER_KEY, key, value, length);
  return trap_close(&t);
}

ps_status ps_store_wait(ps_store *store, const char *key, double timeout) {
  trap t;
  if (TRAP(store->member->context, &t)) get_key(store, &t.scratch, USER_KEY, key, timeout);
  return trap_close(&t);
}

ps_status ps_store_get(ps_store *store, const char *key, void *value, size_t capacity, size_t *length) {
  trap t;
  if (TRAP(store->member->context, &t)) {
    store_answer answer = get_key(store, &t.scratch, USER_KEY, key, 0);
    if (capacity) memcpy(value, answer.value, answer.length < capacity ? answer.length : capacity);
    if (length) *length = answer.length;
  }
  return trap_close(&t);
}

ps_status ps_store_add(ps_store *store, const char *key, int64_t amount, int64_t *sum) {
  trap t;
  if (TRAP(store->member->context, &t)) {
    int64_t result = add_to_key(store, &t.scratch, key, amount);
    if (sum) *sum = result;
  }
  return trap_close(&t);
}
