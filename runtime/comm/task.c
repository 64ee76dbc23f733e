/* Posting operations, and waiting for them. Tasks are reused, so a steady loop allocates nothing. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/comm/world.h"

/* How many finished tasks may be in flight before the host waits for the device to catch up. */
enum { MOST_FINISHED = 32 };

struct ps_task {
  member *member;
  const ps_group *group;
  request *request;
  const char *what;
  bool is_in_flight;
  double polled_at, polled_for; /* when it was last found pending, or 0; and for how long it has been */
  operation *operations;        /* a copy, since the caller's may not last */
  int count, capacity;
  int64_t *counts; /* likewise, of an uneven all-to-all */
  ps_task *next, *next_of_all;
};

static bool is_message(const operation *o) { return o->kind == OPERATION_SEND || o->kind == OPERATION_RECV; }

static const char *operation_name(const operation *o) {
  static const char *const names[] = {
      [OPERATION_SEND] = "a message",           [OPERATION_RECV] = "a message",
      [OPERATION_ALL_REDUCE] = "an all-reduce", [OPERATION_BROADCAST] = "a broadcast",
      [OPERATION_ALL_GATHER] = "an all-gather", [OPERATION_REDUCE_SCATTER] = "a reduce-scatter",
      [OPERATION_ALL_TO_ALL] = "an all-to-all", [OPERATION_BARRIER] = "a barrier"};
  return names[o->kind];
}

/* A batch goes by its first receive, which is what it most likely waits for. */
static void begin_wait(const ps_task *task, rank_wait *outer) {
  const operation *o = task->operations;
  for (int i = task->count - 1; i >= 0; i--)
    if (task->operations[i].kind == OPERATION_RECV) o = &task->operations[i];
  const char *what = task->what ? task->what : operation_name(o);
  if (!is_message(o))
    member_begin_wait(task->member, outer, "for", what, NULL, NO_RANK);
  else if (o->kind == OPERATION_SEND)
    member_begin_wait(task->member, outer, "to send", what, "to", task->group->members[o->peer]);
  else
    member_begin_wait(task->member, outer, "to receive", what, "from", task->group->members[o->peer]);
}

static request_state poll_task(ps_task *task, bool on_stream, double seconds) {
  member *m = task->member;
  const transport_table *table = m->transport->table;
  return on_stream ? table->order(task->request, m->stream, seconds) : table->wait(task->request, seconds);
}

/* The watch sees only waits that last, so a task that is polled keeps its own deadline. A long gap between
 * polls counts only in part: the rank was computing then, or the job was suspended. */
static void note_pending(ps_task *task) {
  member *m = task->member;
  double now = monotonic_seconds(), timeout = m->world->options.timeout;
  if (task->polled_at > 0) task->polled_for += fmin(now - task->polled_at, timeout / 4);
  task->polled_at = now;
  if (task->polled_for < timeout) return;
  rank_wait outer;
  char wait[256];
  begin_wait(task, &outer);
  describe_wait(wait, sizeof wait, &m->position.wait);
  member_end_wait(m, &outer);
  member_fail(m, PS_ERROR_TIMEOUT, "timed out after %g s: rank %d kept polling, waiting %s", timeout,
              m->host.rank, wait);
}

/* Waits until the task is done or, with `on_stream`, until the stream follows it. */
static void await_task(ps_task *task, bool on_stream, double timeout) {
  member *m = task->member;
  if (!task->is_in_flight) return;
  request_state state = poll_task(task, on_stream, 0);
  if (state != REQUEST_DONE) {
    rank_wait outer;
    begin_wait(task, &outer);
    double deadline = timeout > 0 ? monotonic_seconds() + timeout : INFINITY;
    for (double left; state == REQUEST_PENDING && (left = deadline - monotonic_seconds()) > 0;) {
      member_check(m);
      state = poll_task(task, on_stream, fmin(left, WAIT_SLICE));
    }
    char wait[256];
    if (state != REQUEST_DONE) describe_wait(wait, sizeof wait, &m->position.wait);
    if (state == REQUEST_FAILED) member_check(m);
    member_end_wait(m, &outer);
    if (state == REQUEST_FAILED)
      member_fail(m, PS_ERROR_RUN, "failed waiting %s: %s", wait, m->transport->failure);
    if (state == REQUEST_PENDING) {
      note_pending(task);
      fail(m->context, PS_ERROR_TIMEOUT, "waited %g s %s", timeout, wait);
    }
  }
  task->is_in_flight = on_stream && poll_task(task, false, 0) != REQUEST_DONE;
}

static void make_spare(ps_task *task) {
  task->next = task->member->spare;
  task->member->spare = task;
}

static void add_task(member *m) {
  ps_task *task = arena_alloc(m->arena, 1, sizeof *task);
  *task = (ps_task){.member = m,
                    .request = m->transport->table->new_request(m->transport),
                    .operations = arena_alloc(m->arena, 1, sizeof *task->operations),
                    .capacity = 1,
                    .next_of_all = m->tasks};
  m->tasks = task;
  make_spare(task);
}

static void retire_oldest(member *m) {
  ps_task *task = m->finished;
  await_task(task, false, 0);
  m->finished = task->next;
  if (!m->finished) m->finished_end = &m->finished;
  m->finished_count--;
  make_spare(task);
}

static void make_room(ps_task *task, int count) {
  if (count <= task->capacity) return;
  task->capacity = count > 2 * task->capacity ? count : 2 * task->capacity;
  task->operations = arena_alloc(task->member->arena, (size_t)task->capacity, sizeof *task->operations);
}

void group_reserve(ps_group *group, int count, int operations) {
  member *m = group->member;
  int missing = count + (m->stream ? MOST_FINISHED : 0);
  for (const ps_task *task = m->spare; task; task = task->next) missing--;
  for (; missing > 0; missing--) add_task(m);
  for (ps_task *task = m->spare; task; task = task->next) make_room(task, operations);
}

static void copy_operations(ps_task *task, const operation *operations, int count) {
  member *m = task->member;
  make_room(task, count);
  task->count = count;
  if (!count) return;
  memcpy(task->operations, operations, (size_t)count * sizeof *operations);
  if (!operations->input_counts) return;
  if (!task->counts) task->counts = arena_alloc(m->arena, 2 * (size_t)m->host.size, sizeof *task->counts);
  size_t size = (size_t)task->group->size;
  task->operations->input_counts = memcpy(task->counts, operations->input_counts, size * sizeof(int64_t));
  task->operations->output_counts =
      memcpy(task->counts + size, operations->output_counts, size * sizeof(int64_t));
}

ps_task *group_post(ps_group *group, const operation *operations, int count, const char *what) {
  member *m = group->member;
  member_check(m);
  if (!m->spare) add_task(m);
  ps_task *task = m->spare;
  task->group = group;
  task->what = what;
  task->polled_at = task->polled_for = 0;
  copy_operations(task, operations, count);
  if (count) {
    rank_wait outer;
    begin_wait(task, &outer);
    m->transport->table->post(group->communicator, task->request, task->operations, count, m->stream);
    member_end_wait(m, &outer);
  }
  task->is_in_flight = count > 0;
  m->spare = task->next;
  return task;
}

void task_finish(ps_task *task) {
  member *m = task->member;
  await_task(task, true, 0);
  if (!task->is_in_flight) {
    make_spare(task);
    return;
  }
  task->next = NULL;
  *m->finished_end = task;
  m->finished_end = &task->next;
  if (++m->finished_count > MOST_FINISHED) retire_oldest(m);
}

void group_drain(ps_group *group) {
  while (group->member->finished) retire_oldest(group->member);
}

bool group_begin_launch(ps_group *group) {
  if (!group || !group->member->finished) return false;
  member_begin_wait(group->member, &(rank_wait){0}, "for", "its device, which waits for a message", NULL,
                    NO_RANK);
  return true;
}

void group_end_launch(ps_group *group) {
  member_end_wait(group->member, &(rank_wait){0});
  member_check(group->member);
}

void group_run(ps_group *group, const operation *operations, int count, const char *what) {
  ps_task *task = group_post(group, operations, count, what);
  await_task(task, false, 0);
  make_spare(task);
}

void group_send_bytes(ps_group *group, const void *data, size_t bytes, int to, const char *what) {
  operation o = {
      .kind = OPERATION_SEND, .dtype = DTYPE_U8, .peer = to, .input = data, .count = (int64_t)bytes};
  group_run(group, &o, 1, what);
}

void group_recv_bytes(ps_group *group, void *data, size_t bytes, int from, const char *what) {
  operation o = {
      .kind = OPERATION_RECV, .dtype = DTYPE_U8, .peer = from, .output = data, .count = (int64_t)bytes};
  group_run(group, &o, 1, what);
}

void group_barrier(ps_group *group) { group_run(group, &(operation){.kind = OPERATION_BARRIER}, 1, NULL); }

void member_check_idle(member *m) {
  while (m->finished) retire_oldest(m);
  for (ps_task *task = m->tasks; task; task = task->next_of_all)
    if (task->is_in_flight && poll_task(task, false, WAIT_SLICE) != REQUEST_DONE)
      member_fail(m, PS_ERROR_USAGE, "rank %d returned with %s in flight; release each task first",
                  m->host.rank, operation_name(task->operations));
}

bool ps_task_is_completed(ps_task *task) {
  trap t;
  if (TRAP(task->member->context, &t)) {
    member_check(task->member);
    if (task->is_in_flight && poll_task(task, false, 0) != REQUEST_PENDING) await_task(task, false, 0);
    if (task->is_in_flight) note_pending(task);
  }
  return trap_close(&t) != PS_OK || !task->is_in_flight;
}

ps_status ps_task_wait(ps_task *task, double timeout) {
  trap t;
  if (TRAP(task->member->context, &t)) await_task(task, false, timeout);
  return trap_close(&t);
}

ps_status ps_task_synchronize(ps_task *task) {
  trap t;
  if (TRAP(task->member->context, &t)) await_task(task, true, 0);
  return trap_close(&t);
}

ps_status ps_task_release(ps_task *task) {
  if (!task) return PS_OK;
  trap t;
  if (TRAP(task->member->context, &t)) task_finish(task);
  return trap_close(&t);
}
