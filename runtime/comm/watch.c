/* The watch over a run. When a wait nears the timeout, the rank before this one falls silent, or a signal
 * comes, it calls the roll. Whoever does not answer is the cause; if all do, it follows who waits for whom.
 * Every process then reports where it was before any of them exits, since a launcher kills the rest. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/comm/world.h"

#define LONGEST_ROLL_CALL 2.0
#define HURRIED_ROLL_CALL 0.4 /* after a signal: mpirun follows SIGTERM with SIGKILL within a second */
#define LONGEST_FAREWELL 0.5
/* The watch's clock gains at most this much a turn, so that a job that was suspended as a whole goes on. */
#define LONGEST_TURN 0.5

enum { MOST_NAMED = 8 };

typedef struct peer {
  double heard_at;
  bool has_stopped;
  notice latest;
} peer;

typedef struct watched_wait {
  uint64_t serial;
  double since;
} watched_wait;

typedef struct watch {
  world *world;
  meeting *meeting;
  bool has_peers; /* in other processes */
  double now, real_now;
  watched_wait *waits; /* of each member */
  peer *peers;         /* each rank of the world */
  double beat_sent_at, beat_heard_at;
  double roll_called_at;  /* negative while there is no roll call */
  double asked_to_end_at; /* likewise; infinite once that roll call is over */
} watch;

static bool is_local(const watch *v, int rank) {
  return rank >= v->meeting->rank && rank < v->meeting->rank + v->world->member_count;
}

static void announce_whereabouts(watch *v, notice_kind kind) {
  notice n = member_whereabouts(&v->world->members[0]);
  n.kind = kind;
  v->meeting->table->announce(v->meeting, &n);
}

static void stop_with(world *w, ps_status status, const char *format, ...) PRINTF_LIKE(3);
static void stop_with(world *w, ps_status status, const char *format, ...) {
  kept_error cause = {0};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause.message, NOTICE_TEXT, format, arguments);
  va_end(arguments);
  world_stop(w, status, NO_RANK, &cause);
}

static void read_notices(watch *v) {
  bool was_called = false;
  for (notice n; v->meeting->table->next_notice(v->meeting, &n);) {
    if (n.from < 0 || n.from >= v->meeting->size || is_local(v, n.from)) continue;
    n.text[sizeof n.text - 1] = '\0';
    peer *p = &v->peers[n.from];
    p->heard_at = v->now;
    p->has_stopped |= n.kind == NOTICE_STOP;
    was_called |= n.kind == NOTICE_ROLL_CALL;
    if (n.kind == NOTICE_STOP)
      stop_with(v->world, n.status, "%s", n.text);
    else
      p->latest = n;
  }
  if (was_called) announce_whereabouts(v, NOTICE_PRESENT);
}

/* Pauses, then hears from the other processes. False once no rank is running. */
static bool take_turn(watch *v) {
  world *w = v->world;
  double pause = fmin(w->options.timeout / 16, 0.02);
  if (v->has_peers) pause = fmin(pause, v->meeting->table->serve(v->meeting));
  pthread_mutex_lock(&w->lock);
  if (w->running || atomic_load(&w->stopped))
    condition_wait_until(&w->changed, &w->lock, monotonic_seconds() + pause);
  bool is_running = w->running > 0;
  pthread_mutex_unlock(&w->lock);
  double real_now = monotonic_seconds();
  v->now += fmin(real_now - v->real_now, LONGEST_TURN);
  v->real_now = real_now;
  if (v->has_peers) read_notices(v);
  return is_running;
}

/* How long the rank before this one has been silent. */
static double exchange_beats(watch *v) {
  if (!v->has_peers) return 0;
  double period = fmin(v->world->options.timeout / 8, 5);
  if (v->now - v->beat_sent_at >= period) {
    v->meeting->table->beat(v->meeting);
    v->beat_sent_at = v->now;
  }
  int before = (v->meeting->rank + v->meeting->size - 1) % v->meeting->size;
  if (v->meeting->table->heard_beat(v->meeting)) v->beat_heard_at = v->now;
  return v->now - fmax(v->beat_heard_at, v->peers[before].heard_at);
}

/* The longest wait now going on in this process, and whose it is. */
static double longest_wait(watch *v, int *rank) {
  double longest = 0;
  for (int i = 0; i < v->world->member_count; i++) {
    member *m = &v->world->members[i];
    pthread_mutex_lock(&m->lock);
    uint64_t serial = m->position.wait.serial;
    pthread_mutex_unlock(&m->lock);
    if (!serial || serial != v->waits[i].serial) v->waits[i] = (watched_wait){serial, v->now};
    if (v->now - v->waits[i].since <= longest) continue;
    longest = v->now - v->waits[i].since;
    *rank = m->host.rank;
  }
  return longest;
}

/* Such as "rank 1, rank 3". Returns how many have not answered the roll call. */
static int list_silent(const watch *v, double called_at, char *out, size_t room) {
  int count = 0;
  size_t used = 0;
  for (int r = 0; r < v->meeting->size; r++) {
    bool is_silent = !is_local(v, r) && v->peers[r].heard_at <= called_at;
    if (is_silent && count++ < MOST_NAMED)
      used += (size_t)snprintf(out + used, room - used, "%srank %d", used ? ", " : "", r);
  }
  if (count > MOST_NAMED) snprintf(out + used, room - used, " and %d more", count - MOST_NAMED);
  return count;
}

/* The rank that `waiter` waits for in the end, which itself waits for nobody; or NO_RANK. */
static int find_holdup(const watch *v, int waiter) {
  int size = v->meeting->size, rank = waiter;
  for (int hops = 0; hops <= size; hops++) {
    const notice *n = &v->peers[rank].latest;
    if (!n->is_waiting) return rank;
    if (n->waits_for >= 0 && n->waits_for < size) {
      rank = n->waits_for;
      continue;
    }
    for (int r = 0; r < size; r++)
      if (!v->peers[r].latest.is_waiting) return r;
    break;
  }
  return NO_RANK;
}

static void blame_living(watch *v, int waiter) {
  world *w = v->world;
  for (int i = 0; i < w->member_count; i++)
    v->peers[w->members[i].host.rank].latest = member_whereabouts(&w->members[i]);
  int holdup = find_holdup(v, waiter);
  if (holdup == waiter) return; /* its wait has just ended */
  if (holdup == NO_RANK)
    stop_with(
        w, PS_ERROR_TIMEOUT,
        "timed out after %g s: the ranks wait for each other, so their messages or collectives do not match",
        w->options.timeout);
  else
    stop_with(w, PS_ERROR_TIMEOUT,
              "timed out after %g s: rank %d is alive, but still %s. If it is only slow, raise --timeout",
              w->options.timeout, holdup, v->peers[holdup].latest.text);
}

static void look_for_faults(watch *v) {
  world *w = v->world;
  int waiter = NO_RANK;
  double waited = longest_wait(v, &waiter), silence = exchange_beats(v), timeout = w->options.timeout;
  bool interrupted = w->options.interrupt && *w->options.interrupt;
  double length = !v->has_peers ? 0 : interrupted ? HURRIED_ROLL_CALL : fmin(timeout / 2, LONGEST_ROLL_CALL);
  if (!interrupted && fmax(waited, silence) < timeout - length) {
    v->roll_called_at = -1;
    return;
  }
  if (v->roll_called_at < 0) {
    v->roll_called_at = v->now;
    if (v->has_peers) announce_whereabouts(v, NOTICE_ROLL_CALL);
  }
  char names[256];
  int silent = list_silent(v, v->roll_called_at, names, sizeof names);
  bool is_over = v->now - v->roll_called_at >= length;
  if (silent && is_over)
    stop_with(w, interrupted ? PS_ERROR_RUN : PS_ERROR_TIMEOUT, "%s %s died or been stopped: no answer %s",
              names, silent == 1 ? "has" : "have",
              interrupted ? "after a signal to stop" : "within the timeout");
  else if (!silent && interrupted)
    stop_with(w, PS_ERROR_RUN, "interrupted");
  else if (is_over && waited >= timeout)
    blame_living(v, waiter);
  else if (is_over)
    v->roll_called_at = -1;
}

/* It only warns: a rank that is merely late must not cost the others what they were asked to save. */
static void look_after_request_to_end(watch *v) {
  world *w = v->world;
  if (!v->has_peers || !w->asked_to_end || !*w->asked_to_end) return;
  if (v->asked_to_end_at < 0) {
    v->asked_to_end_at = v->now;
    announce_whereabouts(v, NOTICE_ROLL_CALL);
  }
  if (v->now - v->asked_to_end_at < HURRIED_ROLL_CALL) return;
  char names[256];
  pthread_mutex_lock(&w->report_lock);
  if (list_silent(v, v->asked_to_end_at, names, sizeof names))
    notify(w->context, PS_WARNING, (location){0},
           "%s may have died or been stopped: no answer after a signal to stop; rank %d was %s", names,
           v->meeting->rank, member_whereabouts(&w->members[0]).text);
  pthread_mutex_unlock(&w->report_lock);
  v->asked_to_end_at = INFINITY;
}

/* Passes a rank's error to the launcher's context, with its place. */
static void report_kept(ps_context *context, const kept_error *e, const char *prefix) {
  char message[sizeof e->message + 32];
  snprintf(message, sizeof message, "%s%s", prefix, e->message);
  const ps_diagnostic d = {PS_ERROR,          message,   e->file[0] ? e->file : NULL,
                           e->line,           e->column, e->excerpt[0] ? e->excerpt : NULL,
                           strlen(e->excerpt)};
  report_diagnostic(context, &d);
}

static void report_stop(watch *v) {
  world *w = v->world;
  char prefix[32] = "";
  if (v->has_peers && w->failed_rank != NO_RANK) snprintf(prefix, sizeof prefix, "rank %d: ", w->failed_rank);
  pthread_mutex_lock(&w->report_lock);
  if (v->has_peers && w->failed_rank == NO_RANK)
    notify(w->context, PS_ERROR, (location){0}, "%s; rank %d was %s", w->cause.message, v->meeting->rank,
           w->members[0].last_seen.text);
  else
    report_kept(w->context, &w->cause, prefix);
  for (int i = 0; !v->has_peers && w->status == PS_ERROR_TIMEOUT && i < w->member_count; i++)
    if (w->members[i].last_seen.is_waiting)
      notify(w->context, PS_NOTE, (location){0}, "rank %d was %s", i, w->members[i].last_seen.text);
  pthread_mutex_unlock(&w->report_lock);
}

static bool all_have_reported(const watch *v) {
  for (int r = 0; r < v->meeting->size; r++)
    if (!is_local(v, r) && !v->peers[r].has_stopped) return false;
  return true;
}

static void say_farewell(watch *v) {
  world *w = v->world;
  notice n = {.kind = NOTICE_STOP, .from = v->meeting->rank, .status = w->status};
  if (w->failed_rank == NO_RANK)
    snprintf(n.text, sizeof n.text, "%.990s", w->cause.message);
  else
    snprintf(n.text, sizeof n.text, "rank %d failed (%.900s)", w->failed_rank, w->cause.message);
  v->meeting->table->announce(v->meeting, &n);
  for (double start = v->now; v->now - start < LONGEST_FAREWELL && !all_have_reported(v);) take_turn(v);
}

static void release_members(world *w) {
  for (int i = 0; i < w->member_count; i++) {
    member *m = &w->members[i];
    pthread_mutex_lock(&m->transport_lock);
    if (m->transport) m->transport->table->abort(m->transport);
    pthread_mutex_unlock(&m->transport_lock);
  }
  pthread_mutex_lock(&w->lock);
  w->released = true;
  pthread_cond_broadcast(&w->changed);
  pthread_mutex_unlock(&w->lock);
}

watch *watch_new(arena *a, world *w) {
  watch *v = arena_alloc(a, 1, sizeof *v);
  *v = (watch){.world = w,
               .meeting = w->meeting,
               .has_peers = w->meeting->size > w->member_count,
               .real_now = monotonic_seconds(),
               .waits = arena_alloc(a, (size_t)w->member_count, sizeof *v->waits),
               .peers = arena_alloc(a, (size_t)w->meeting->size, sizeof *v->peers),
               .roll_called_at = -1,
               .asked_to_end_at = -1};
  return v;
}

void watch_run(watch *v) {
  world *w = v->world;
  while (!atomic_load(&w->stopped) && take_turn(v)) {
    look_for_faults(v);
    look_after_request_to_end(v);
  }
  if (!atomic_load(&w->stopped)) return;
  report_stop(v);
  if (v->has_peers) say_farewell(v);
  release_members(w);
}
