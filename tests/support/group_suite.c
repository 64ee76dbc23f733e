#include "tests/support/group_suite.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/transport/waiting.h"

enum { GUARD = 64, GUARD_BYTE = 0xa5, LARGE = 700001 };

void rank_check(const launched_rank *self, bool truth, const char *text, const char *file, int line) {
  if (!truth)
    fail(self->arena->context, PS_ERROR_RUN, "%s:%d: on rank %d, not %s", file, line, self->rank, text);
}

void rank_ok(const launched_rank *self, ps_status status) { fail_unless_ok(self->arena->context, status); }

void rank_refused(const launched_rank *self, ps_status status, ps_status expected, const char *cause) {
  const char *message = ps_context_error(self->arena->context);
  if (status != expected || !strstr(message, cause))
    fail(self->arena->context, PS_ERROR_RUN, "expected status %d with \"%s\", but got %d with \"%s\"",
         expected, cause, status, message);
}

static void device_copy_in(void *user, void *buffer, const void *host, size_t bytes) {
  ((device *)user)->table->copy_in(user, buffer, host, bytes);
}

static void device_copy_out(void *user, void *host, const void *buffer, size_t bytes) {
  ((device *)user)->table->copy_out(user, host, buffer, bytes);
}

suite_memory suite_memory_on(const launched_rank *self, const device_table *table) {
  device *d = table->open(self->arena, self->device_ordinal, 1);
  return (suite_memory){table->start(d, SUITE_BYTES), d->stream, device_copy_in, device_copy_out, d};
}

typedef struct trial {
  const launched_rank *self;
  const suite_memory *memory;
  ps_group *group;
  int rank, size;
  ps_dtype element;
  const char *name;
  size_t used;
} trial;

static size_t bytes_of(const trial *t, int64_t count) {
  return (size_t)count * (size_t)dtype_size((dtype)t->element);
}

/* -2, -1, 1 or 2, so that any type holds sums and products over 8 ranks exactly, or wraps as integers do. */
static double number(const trial *t, int rank, int64_t index) {
  uint64_t mixed = ((uint64_t)index * 8 + (uint64_t)rank + 1) * UINT64_C(0x9e3779b97f4a7c15);
  int pick = (int)((mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 62);
  if (t->element == PS_BOOL) return pick != 0;
  return t->element == PS_U8 ? pick + 1 : pick - 2 + (pick >= 2);
}

static void encode(const trial *t, char *buffer, int64_t index, double x) {
  float single = (float)x;
  uint32_t bits;
  memcpy(&bits, &single, sizeof bits);
  uint32_t half = (bits >> 16 & 0x8000) | (x == 0 ? 0 : ((bits & 0x7fffffff) >> 13) - (112 << 10));
  uint64_t stored = (uint64_t)(int64_t)x;
  if (t->element == PS_BOOL) stored = x != 0;
  if (t->element == PS_F16) stored = half;
  if (t->element == PS_BF16) stored = bits >> 16;
  if (t->element == PS_F32) stored = bits;
  if (t->element == PS_F64) memcpy(&stored, &x, sizeof stored);
  memcpy(buffer + bytes_of(t, index), &stored, bytes_of(t, 1));
}

/* Host room for `count` elements and the guard after them, all filled with the guard's byte. */
static char *blank(const trial *t, arena *a, int64_t count) {
  return memset(arena_alloc(a, bytes_of(t, count) + GUARD, 1), GUARD_BYTE, bytes_of(t, count) + GUARD);
}

/* Writes a run of a rank's numbers, from its `first`, at `at`. */
static char *fill(const trial *t, char *host, int64_t at, int rank, int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; i++) encode(t, host, at + i, number(t, rank, first + i));
  return host;
}

static char *upload(trial *t, const char *host, int64_t count) {
  char *buffer = t->memory->base + t->used;
  t->used += (bytes_of(t, count) + 2 * GUARD) / GUARD * GUARD;
  RANK_CHECK(t->self, t->used <= SUITE_BYTES);
  t->memory->copy_in(t->memory->user, buffer, host, bytes_of(t, count) + GUARD);
  return buffer;
}

static char *own_numbers(trial *t, arena *a, int64_t count) {
  return upload(t, fill(t, blank(t, a, count), 0, t->rank, 0, count), count);
}

static char *room_for(trial *t, arena *a, int64_t count) { return upload(t, blank(t, a, count), count); }

static void expect(const trial *t, arena *a, const char *buffer, const char *wanted, int64_t count) {
  char *found = blank(t, a, count);
  t->memory->copy_out(t->memory->user, found, buffer, bytes_of(t, count) + GUARD);
  if (memcmp(found, wanted, bytes_of(t, count) + GUARD) != 0)
    fail(a->context, PS_ERROR_RUN, "%s of %" PRId64 " %s is wrong on rank %d of %d", t->name, count,
         dtype_name((dtype)t->element), t->rank, t->size);
}

static void expect_numbers(const trial *t, arena *a, const char *buffer, int rank, int64_t first,
                           int64_t count) {
  expect(t, a, buffer, fill(t, blank(t, a, count), 0, rank, first, count), count);
}

static void finish(const trial *t, ps_status status, ps_task *const *task) {
  rank_ok(t->self, status);
  rank_ok(t->self, ps_task_release(*task));
}

/* Two messages down the chain of ranks, which must arrive in order. */
static void check_send(trial *t, arena *a, int64_t count) {
  char *sent[] = {own_numbers(t, a, count),
                  upload(t, fill(t, blank(t, a, count), 0, t->rank, 7, count), count)};
  char *received[] = {room_for(t, a, count), room_for(t, a, count)};
  ps_task *tasks[4] = {0};
  for (int i = 0; t->rank > 0 && i < 2; i++)
    rank_ok(t->self, ps_group_recv(t->group, received[i], count, t->element, t->rank - 1, &tasks[i]));
  for (int i = 0; t->rank + 1 < t->size && i < 2; i++)
    rank_ok(t->self, ps_group_send(t->group, sent[i], count, t->element, t->rank + 1, &tasks[2 + i]));
  for (int i = 3; i >= 0; i--) rank_ok(t->self, ps_task_release(tasks[i]));
  for (int i = 0; t->rank > 0 && i < 2; i++) expect_numbers(t, a, received[i], t->rank - 1, 7 * i, count);
}

/* Everyone sends first, both ways round the ring: only a true batch gets through. */
static void check_batch(trial *t, arena *a, int64_t count) {
  int next = (t->rank + 1) % t->size, before = (t->rank + t->size - 1) % t->size;
  char *own = own_numbers(t, a, count), *from_before = room_for(t, a, count),
       *from_next = room_for(t, a, count / 2);
  const ps_transfer transfers[] = {{false, next, own, count, t->element},
                                   {false, before, own, count / 2, t->element},
                                   {true, before, from_before, count, t->element},
                                   {true, next, from_next, count / 2, t->element}};
  ps_task *task;
  finish(t, ps_group_batch(t->group, transfers, 4, &task), &task);
  expect_numbers(t, a, from_before, before, 0, count);
  expect_numbers(t, a, from_next, next, 0, count / 2);
}

static char *reduced(const trial *t, arena *a, ps_reduction reduction, int64_t first, int64_t count) {
  char *wanted = blank(t, a, count);
  for (int64_t i = 0; i < count; i++) {
    double total = number(t, 0, first + i);
    for (int r = 1; r < t->size; r++) {
      double x = number(t, r, first + i);
      total = (double[]){total + x, fmax(total, x), fmin(total, x), total * x}[reduction];
    }
    encode(t, wanted, i, total);
  }
  return wanted;
}

static void check_all_reduce(trial *t, arena *a, int64_t count) {
  for (ps_reduction reduction = PS_SUM; reduction <= (count > LARGE / 2 ? PS_SUM : PS_PRODUCT); reduction++) {
    char *input = own_numbers(t, a, count), *output = room_for(t, a, count);
    const char *wanted = reduced(t, a, reduction, 0, count);
    ps_task *task;
    finish(t, ps_group_all_reduce(t->group, input, output, count, t->element, reduction, &task), &task);
    expect(t, a, output, wanted, count);
    finish(t, ps_group_all_reduce(t->group, input, input, count, t->element, reduction, &task), &task);
    expect(t, a, input, wanted, count);
  }
}

static void check_broadcast(trial *t, arena *a, int64_t count) {
  for (int root = count > LARGE / 2 ? t->size - 1 : 0; root < t->size; root++) {
    char *data = own_numbers(t, a, count);
    ps_task *task;
    finish(t, ps_group_broadcast(t->group, data, count, t->element, root, &task), &task);
    expect_numbers(t, a, data, root, 0, count);
  }
}

static void check_all_gather(trial *t, arena *a, int64_t count) {
  int64_t each = (count + t->size - 1) / t->size, whole = each * t->size;
  char *wanted = blank(t, a, whole);
  for (int r = 0; r < t->size; r++) fill(t, wanted, r * each, r, 0, each);
  for (int in_place = 0; in_place < 2; in_place++) {
    char *output = in_place ? upload(t, fill(t, blank(t, a, whole), t->rank * each, t->rank, 0, each), whole)
                            : room_for(t, a, whole);
    char *input = in_place ? output + bytes_of(t, t->rank * each) : own_numbers(t, a, each);
    ps_task *task;
    finish(t, ps_group_all_gather(t->group, input, output, each, t->element, &task), &task);
    expect(t, a, output, wanted, whole);
  }
}

static void check_reduce_scatter(trial *t, arena *a, int64_t count) {
  int64_t each = (count + t->size - 1) / t->size, whole = each * t->size, own = t->rank * each;
  for (ps_reduction reduction = PS_SUM; reduction <= (count > LARGE / 2 ? PS_SUM : PS_PRODUCT); reduction++) {
    char *input = own_numbers(t, a, whole), *output = room_for(t, a, each);
    const char *wanted = reduced(t, a, reduction, own, each);
    ps_task *task;
    finish(t, ps_group_reduce_scatter(t->group, input, output, each, t->element, reduction, &task), &task);
    expect(t, a, output, wanted, each);
    char *part = input + bytes_of(t, own), *after = fill(t, blank(t, a, whole), 0, t->rank, 0, whole);
    finish(t, ps_group_reduce_scatter(t->group, input, part, each, t->element, reduction, &task), &task);
    memcpy(after + bytes_of(t, own), wanted, bytes_of(t, each));
    expect(t, a, input, after, whole);
  }
}

static void check_all_to_all(trial *t, arena *a, int64_t count) {
  int64_t each = (count + t->size - 1) / t->size, whole = each * t->size;
  char *input = own_numbers(t, a, whole), *output = room_for(t, a, whole), *wanted = blank(t, a, whole);
  for (int r = 0; r < t->size; r++) fill(t, wanted, r * each, r, t->rank * each, each);
  ps_task *task;
  finish(t, ps_group_all_to_all(t->group, input, output, each, t->element, &task), &task);
  expect(t, a, output, wanted, whole);
}

static int64_t uneven_count(const trial *t, int64_t count, int from, int to) {
  return (from + 2 * to + 1) % 3 * count / (2 * t->size);
}

static void check_uneven_all_to_all(trial *t, arena *a, int64_t count) {
  int64_t sent[SUITE_MOST_RANKS], received[SUITE_MOST_RANKS], sent_total = 0, received_total = 0;
  char *wanted = blank(t, a, count);
  for (int r = 0; r < t->size; r++) {
    int64_t first = 0;
    for (int to = 0; to < t->rank; to++) first += uneven_count(t, count, r, to);
    sent_total += sent[r] = uneven_count(t, count, t->rank, r);
    received[r] = uneven_count(t, count, r, t->rank);
    fill(t, wanted, received_total, r, first, received[r]);
    received_total += received[r];
  }
  char *input = own_numbers(t, a, sent_total), *output = room_for(t, a, received_total);
  ps_task *task;
  ps_status status = ps_group_all_to_all_uneven(t->group, input, sent, output, received, t->element, &task);
  memset(sent, 0, sizeof sent); /* the lists need not outlast the call */
  finish(t, status, &task);
  expect(t, a, output, wanted, received_total);
}

static void check_operations(trial *t, ps_dtype element, int64_t count) {
  static const struct {
    const char *name;
    void (*check)(trial *, arena *, int64_t);
  } checks[] = {{"send", check_send},
                {"batch", check_batch},
                {"all-reduce", check_all_reduce},
                {"broadcast", check_broadcast},
                {"all-gather", check_all_gather},
                {"reduce-scatter", check_reduce_scatter},
                {"all-to-all", check_all_to_all},
                {"uneven all-to-all", check_uneven_all_to_all}};
  t->element = element;
  for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
    arena *a = arena_new(t->self->arena);
    t->name = checks[i].name;
    t->used = 0;
    checks[i].check(t, a, count);
    arena_free(a);
  }
}

static trial trial_in(const launched_rank *self, const suite_memory *memory, ps_group *group) {
  return (trial){self, memory, group, ps_group_rank(group), ps_group_size(group), PS_F32, "a held task", 0};
}

/* Rank 0 is held back through the store, so the others' tasks cannot have completed. */
static void check_tasks_wait(const launched_rank *self, const suite_memory *memory) {
  trial t = trial_in(self, memory, self->world);
  ps_store *store = ps_group_store(self->world);
  char *own = own_numbers(&t, self->arena, 5), *received = room_for(&t, self->arena, 5);
  for (int is_barrier = 0; is_barrier < 2; is_barrier++) {
    const char *key = is_barrier ? "barrier seen pending" : "receive seen pending";
    ps_task *task = NULL;
    if (self->rank == 0) rank_ok(self, ps_store_wait(store, key, 0));
    if (is_barrier) rank_ok(self, ps_group_barrier(self->world, &task));
    if (!is_barrier && self->rank == 0) rank_ok(self, ps_group_send(self->world, own, 5, PS_F32, 1, &task));
    if (!is_barrier && self->rank == 1)
      rank_ok(self, ps_group_recv(self->world, received, 5, PS_F32, 0, &task));
    if (self->rank == 1) {
      rank_refused(self, ps_task_wait(task, 0.01), PS_ERROR_TIMEOUT,
                   is_barrier ? "a barrier" : "from rank 0");
      RANK_CHECK(self, !ps_task_is_completed(task));
      rank_ok(self, ps_store_set(store, key, "", 0));
      while (!ps_task_is_completed(task)) sleep_seconds(1e-4);
      rank_ok(self, ps_task_wait(task, 0));
      rank_ok(self, ps_task_synchronize(task));
      expect_numbers(&t, self->arena, received, 0, 0, 5);
    }
    rank_ok(self, ps_task_release(task));
  }
}

/* The even ranks and the odd ones at the same time, each in falling order; then each rank alone. */
static void check_subgroups(const launched_rank *self, const suite_memory *memory) {
  int ranks[SUITE_MOST_RANKS], count = 0;
  for (int r = self->size - 1; r >= 0; r--)
    if (r % 2 == self->rank % 2) ranks[count++] = r;
  ps_group *half, *again, *alone;
  rank_ok(self, ps_group_subgroup(self->world, ranks, count, &half));
  rank_ok(self, ps_group_subgroup(self->world, ranks, count, &again));
  RANK_CHECK(self, half == again && ps_group_size(half) == count && ranks[ps_group_rank(half)] == self->rank);
  trial t = trial_in(self, memory, half);
  check_operations(&t, PS_F32, 37);
  rank_ok(self, ps_group_subgroup(half, &t.rank, 1, &alone));
  rank_ok(self, ps_group_subgroup(self->world, &self->rank, 1, &again));
  RANK_CHECK(self, alone == again);
  t = trial_in(self, memory, alone);
  check_operations(&t, PS_I32, 5);
}

static void check_refusals(const launched_rank *self, void *data) {
  ps_group *g = self->world, *made;
  int twice[] = {self->rank, self->rank}, other = (self->rank + 1) % self->size;
  rank_refused(self, ps_group_send(g, data, 1, PS_F32, self->size, NULL), PS_ERROR_USAGE, "no rank");
  rank_refused(self, ps_group_send(g, data, 1, PS_F32, self->rank, NULL), PS_ERROR_USAGE, "itself");
  rank_refused(self, ps_group_recv(g, data, -1, PS_F32, other, NULL), PS_ERROR_USAGE, "-1 elements");
  rank_refused(self, ps_group_recv(g, NULL, 1, PS_F32, other, NULL), PS_ERROR_USAGE, "NULL");
  rank_refused(self, ps_group_broadcast(g, data, 1, (ps_dtype)99, 0, NULL), PS_ERROR_USAGE, "element type");
  rank_refused(self, ps_group_all_reduce(g, data, data, 1, PS_F32, (ps_reduction)9, NULL), PS_ERROR_USAGE,
               "reduction");
  rank_refused(self, ps_group_all_to_all(g, data, data, 1, PS_F32, NULL), PS_ERROR_USAGE, "in place");
  rank_refused(self, ps_group_all_to_all_uneven(g, data, NULL, NULL, NULL, PS_F32, NULL), PS_ERROR_USAGE,
               "both lists");
  if (self->size == 1) return;
  rank_refused(self, ps_group_subgroup(g, twice, 2, &made), PS_ERROR_USAGE, "twice");
  rank_refused(self, ps_group_subgroup(g, &other, 1, &made), PS_ERROR_USAGE, "not in");
}

void check_group_conformance(const launched_rank *self, const suite_memory *memory) {
  RANK_CHECK(self, self->size <= SUITE_MOST_RANKS);
  ps_group_set_stream(self->world, memory->stream);
  check_refusals(self, memory->base);
  trial t = trial_in(self, memory, self->world);
  for (ps_dtype element = PS_BOOL; element <= PS_F64; element++) check_operations(&t, element, 301);
  check_operations(&t, PS_F32, 0);
  check_operations(&t, PS_I64, 1);
  check_operations(&t, PS_F32, LARGE);
  if (self->size > 1) check_tasks_wait(self, memory);
  check_subgroups(self, memory);
  rank_ok(self, ps_group_batch(self->world, NULL, 0, NULL));
  rank_ok(self, ps_group_barrier(self->world, NULL));
}

static void check_counter(const launched_rank *self, ps_store *store) {
  enum { ADDS = 10 };
  for (int i = 0; i < ADDS; i++) {
    int64_t sum;
    rank_ok(self, ps_store_add(store, "counter", 2, &sum));
    rank_ok(self, ps_store_add(store, arena_format(self->arena, "saw %" PRId64, sum), 1, &sum));
    RANK_CHECK(self, sum == 1);
  }
  rank_ok(self, ps_store_wait(store, arena_format(self->arena, "saw %d", 2 * ADDS * self->size), 0));
  char digits[24] = "";
  rank_ok(self, ps_store_get(store, "counter", digits, sizeof digits - 1, NULL));
  RANK_CHECK(self, strcmp(digits, arena_format(self->arena, "%d", 2 * ADDS * self->size)) == 0);
}

void check_store_conformance(const launched_rank *self) {
  enum { MOST = 1 << 20 };
  arena *a = self->arena;
  ps_store *store = ps_group_store(self->world);
  int next = (self->rank + 1) % self->size;
  char *bytes = memset(arena_alloc(a, MOST + 1, 1), self->rank, MOST), *found = arena_alloc(a, MOST, 1);
  size_t length;
  rank_ok(self, ps_store_set(store, arena_format(a, "../of/%d", self->rank), bytes, MOST));
  rank_ok(self, ps_store_get(store, arena_format(a, "../of/%d", next), found, MOST, &length));
  RANK_CHECK(self, length == MOST && memcmp(found, memset(bytes, next, MOST), MOST) == 0);

  const char *own = arena_format(a, "own %d", self->rank);
  rank_refused(self, ps_store_wait(store, own, 0.01), PS_ERROR_TIMEOUT, own);
  rank_ok(self, ps_store_set(store, own, "first", 5));
  rank_ok(self, ps_store_set(store, own, "two", 3));
  found[2] = '.';
  rank_ok(self, ps_store_get(store, own, found, 2, &length));
  RANK_CHECK(self, length == 3 && memcmp(found, "tw.", 3) == 0);
  rank_refused(self, ps_store_add(store, own, 1, NULL), PS_ERROR_USAGE, "not a 64-bit integer");
  rank_refused(self, ps_store_set(store, own, bytes, MOST + 1), PS_ERROR_USAGE, "at most 1 MiB");
  rank_refused(self, ps_store_wait(store, arena_format(a, "%101d", 0), 0), PS_ERROR_USAGE,
               "at most 100 bytes");
  rank_refused(self, ps_store_wait(store, "settings", 0.001), PS_ERROR_TIMEOUT, "settings");
  check_counter(self, store);
}
