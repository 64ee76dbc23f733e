/* The store as a table in memory: for threads, and for the rank that serves it over MPI. */
#include <string.h>

#include "ir/base/name_map.h"
#include "runtime/transport/meeting.h"
#include "runtime/transport/waiting.h"

typedef struct entry {
  char *value;
  size_t length, capacity;
} entry;

/* Any thread may add to it, so it has a context of its own, which is used only under the lock. */
typedef struct memory_meeting {
  meeting base;
  pthread_mutex_t lock;
  arena arena;
  name_map keys;
  entry *entries;
} memory_meeting;

static void put(memory_meeting *m, const char *key, const char *value, size_t length) {
  int index = name_map_get(&m->keys, key);
  entry e = index < 0 ? (entry){0} : m->entries[index];
  if (length >= e.capacity) {
    e.capacity = length >= 2 * e.capacity ? length + 1 : 2 * e.capacity;
    e.value = arena_alloc(&m->arena, e.capacity, 1);
  }
  if (index < 0) {
    m->entries = arena_grow(&m->arena, m->entries, m->keys.count, sizeof *m->entries);
    index = name_map_add(&m->keys, arena_string(&m->arena, key, strlen(key)), (int)m->keys.count);
  }
  if (length) memcpy(e.value, value, length);
  e.value[length] = '\0';
  e.length = length;
  m->entries[index] = e;
}

static store_answer apply(memory_meeting *m, const store_query *query) {
  int index = name_map_get(&m->keys, query->key);
  entry e = index < 0 ? (entry){0} : m->entries[index];
  if (query->verb == STORE_GET)
    return (store_answer){
        .outcome = e.value ? STORE_DONE : STORE_NOT_YET, .length = e.length, .value = e.value};
  if (query->verb == STORE_SET) {
    put(m, query->key, query->value, query->length);
    return (store_answer){.outcome = STORE_DONE};
  }
  char digits[24];
  store_answer answer = store_sum(e.value, e.length, query->amount, digits);
  if (answer.outcome == STORE_DONE) put(m, query->key, digits, strlen(digits));
  return answer;
}

static void apply_or_refuse(memory_meeting *m, const store_query *query, store_answer *answer) {
  *answer = (store_answer){.outcome = STORE_NO_MEMORY};
  trap t;
  if (TRAP(m->arena.context, &t)) *answer = apply(m, query);
  trap_close(&t);
}

static store_answer ask(meeting *base, arena *a, const transport_host *host, const store_query *query) {
  (void)host;
  memory_meeting *m = (memory_meeting *)base;
  /* Allocating may fail, so it is done outside the lock, and the query is repeated if the value has grown. */
  char *copy = NULL;
  for (size_t room = 0;; copy = arena_alloc(a, room, 1)) {
    store_answer answer;
    pthread_mutex_lock(&m->lock);
    apply_or_refuse(m, query, &answer);
    bool fits = answer.value && answer.length < room;
    if (fits) answer.value = memcpy(copy, answer.value, answer.length + 1);
    pthread_mutex_unlock(&m->lock);
    if (fits || !answer.value) return answer;
    room = answer.length + 1;
  }
}

static void close_meeting(void *argument) {
  memory_meeting *m = argument;
  arena_clear(&m->arena);
  ps_context_destroy(m->arena.context);
}

meeting *meet_in_memory(arena *a, int size) {
  static const meeting_table table = {.ask = ask};
  memory_meeting *m = arena_alloc(a, 1, sizeof *m);
  *m = (memory_meeting){.base = {.table = &table, .size = size, .local_size = size},
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .keys.arena = &m->arena};
  ps_context_options quiet = a->context->options;
  quiet.size = sizeof quiet;
  quiet.report = NULL;
  m->arena.context = ps_context_create(&quiet);
  if (!m->arena.context) fail(a->context, PS_ERROR_MEMORY, "out of memory: could not make the store");
  arena_defer(a, close_meeting, m);
  return &m->base;
}
