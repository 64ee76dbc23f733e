#include "tests/stand_in/engine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { STREAM_DEPTH = 1024, QUIET_MICROSECONDS = 2000, LONGEST_NAP = 1000, STEPS_PER_DRAW = 24 };

struct stream {
  work *first, *last;
  uint64_t added, wanted;
  uint64_t owed; /* the position of its latest work that another process may be waiting for */
  _Atomic uint64_t done;
  uint64_t awaited;              /* the earliest position that a sleeping thread waits for; or 0 */
  _Atomic uint64_t dropped_from; /* the first position that an abort took away; or 0 */
  int priority, number;
  bool destroyed, stuck;
  stream *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER, advanced = PTHREAD_COND_INITIALIZER;
static stream *streams; /* never freed, since marks outlive them */
static uint64_t additions;
static bool idle;

void violation(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("stand-in: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\n", stderr);
  va_end(arguments);
  _exit(70);
}

void *zeroed(size_t bytes) {
  void *memory = calloc(1, bytes ? bytes : 1);
  if (!memory) violation("out of memory");
  return memory;
}

long stand_in_setting(const char *name, long fallback) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 10) : fallback;
}

bool is_dropped(const char *call) {
  const char *dropped = getenv("STAND_IN_DROP");
  return dropped && strcmp(dropped, call) == 0;
}

void log_call(const char *format, ...) {
  if (!stand_in_setting("STAND_IN_LOG", 0)) return;
  char line[200];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "called %s\n", line);
}

void nap(long microseconds) { nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL); }

static void sleep_until_news(long microseconds) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += microseconds * 1000;
  until.tv_sec += until.tv_nsec / 1000000000;
  until.tv_nsec %= 1000000000;
  pthread_cond_timedwait(&news, &lock, &until);
}

static bool any_stream_behind(bool what_is_wanted) {
  for (stream *s = streams; s; s = s->next)
    if (s->done < (what_is_wanted ? s->wanted : s->owed)) return true;
  return false;
}

static void wait_for_demand(void) {
  while (!any_stream_behind(true)) {
    uint64_t before = additions;
    idle = !any_stream_behind(false);
    if (idle) {
      pthread_cond_wait(&news, &lock);
      continue;
    }
    sleep_until_news(QUIET_MICROSECONDS);
    if (additions != before || any_stream_behind(true)) continue;
    for (stream *s = streams; s; s = s->next) s->wanted = s->owed;
  }
}

static stream *most_urgent(void) {
  stream *best = NULL;
  for (stream *s = streams; s; s = s->next)
    if (s->first && !s->stuck && (!best || s->priority > best->priority)) best = s;
  return best;
}

static bool advance_stream(stream *s) {
  work *w = s->first;
  bool dropped = s->dropped_from;
  pthread_mutex_unlock(&lock);
  progress made = dropped ? PROGRESS_DONE : w->advance(w);
  if (made == PROGRESS_DONE && w->release) w->release(w);
  pthread_mutex_lock(&lock);
  if (made != PROGRESS_DONE) return made == PROGRESS_SOME;
  s->first = w->next;
  free(w);
  if (++s->done == s->awaited) {
    s->awaited = 0;
    pthread_cond_broadcast(&advanced);
  }
  return true;
}

static bool advance_any_stream(void) {
  for (stream *s = streams; s; s = s->next) s->stuck = false;
  for (stream *s = most_urgent(); s; s = most_urgent()) {
    if (advance_stream(s)) return true;
    s->stuck = true;
  }
  return false;
}

static void *run_streams(void *unused) {
  unsigned seed = (unsigned)(stand_in_setting("STAND_IN_SEED", 0) * 7919 + stand_in_setting("RANK", 0));
  long pause = 0;
  pthread_mutex_lock(&lock);
  for (;;) {
    bool rested = !any_stream_behind(true);
    wait_for_demand();
    if (rested || rand_r(&seed) % STEPS_PER_DRAW == 0)
      for (stream *s = streams; s; s = s->next) s->priority = rand_r(&seed);
    /* Only another process can free streams that are all stuck, and it cannot wake this one. */
    pause = advance_any_stream() ? 0 : pause < LONGEST_NAP ? 2 * pause + 20 : pause;
    if (pause) sleep_until_news(pause);
  }
  return unused;
}

stream *stream_new(void) {
  stream *s = zeroed(sizeof *s);
  pthread_mutex_lock(&lock);
  pthread_t thread;
  if (!streams && (pthread_create(&thread, NULL, run_streams, NULL) != 0 || pthread_detach(thread) != 0))
    violation("cannot start a thread");
  s->number = streams ? streams->number + 1 : 0;
  s->next = streams;
  streams = s;
  pthread_mutex_unlock(&lock);
  return s;
}

int stream_number(const stream *s) { return s->number; }
void stream_destroy(stream *s) { s->destroyed = true; }

stream *stream_of(void *handle) {
  if (!handle) violation("work was put on the default stream");
  if (((stream *)handle)->destroyed) violation("a stream was used after it was destroyed");
  return handle;
}

/* With the lock held. */
static bool demand(mark m) {
  if (!m.stream || m.stream->done >= m.position) return true;
  if (m.stream->wanted < m.position) {
    m.stream->wanted = m.position;
    pthread_cond_signal(&news);
  }
  return false;
}

static void wait_locked(mark m) {
  while (!demand(m)) {
    if (!m.stream->awaited || m.position < m.stream->awaited) m.stream->awaited = m.position;
    pthread_cond_wait(&advanced, &lock);
  }
}

/* With the lock held. */
static mark append(stream *s, work *w) {
  *(s->first ? &s->last->next : &s->first) = w;
  s->last = w;
  additions++;
  return (mark){s, ++s->added};
}

mark stream_add(stream *s, work *w) {
  pthread_mutex_lock(&lock);
  if (s->added - s->done >= STREAM_DEPTH) wait_locked((mark){s, s->added - STREAM_DEPTH / 2});
  mark end = append(s, w);
  pthread_mutex_unlock(&lock);
  return end;
}

mark stream_add_for_peers(stream *s, work *w) {
  pthread_mutex_lock(&lock);
  mark end = append(s, w);
  s->owed = end.position;
  if (idle) pthread_cond_signal(&news);
  idle = false;
  pthread_mutex_unlock(&lock);
  return end;
}

mark stream_end(stream *s) {
  pthread_mutex_lock(&lock);
  mark end = {s, s->added};
  pthread_mutex_unlock(&lock);
  return end;
}

typedef struct following {
  work base;
  mark leader;
} following;

static progress advance_following(work *self) {
  mark m = ((following *)self)->leader;
  if (m.stream && m.stream->dropped_from && m.position >= m.stream->dropped_from) return PROGRESS_NONE;
  return !m.stream || m.stream->done >= m.position ? PROGRESS_DONE : PROGRESS_NONE;
}

void stream_follow(stream *s, mark m) {
  following *w = zeroed(sizeof *w);
  *w = (following){{.advance = advance_following}, m};
  stream_add(s, &w->base);
}

void stream_abort(stream *s) {
  pthread_mutex_lock(&lock);
  if (!s->dropped_from) s->dropped_from = s->done + 1;
  wait_locked((mark){s, s->added});
  pthread_mutex_unlock(&lock);
}

bool mark_reached(mark m) {
  pthread_mutex_lock(&lock);
  bool reached = demand(m);
  pthread_mutex_unlock(&lock);
  return reached;
}

void mark_wait(mark m) {
  pthread_mutex_lock(&lock);
  wait_locked(m);
  pthread_mutex_unlock(&lock);
}

void wait_for_all_streams(void) {
  pthread_mutex_lock(&lock);
  for (stream *s = streams; s; s = s->next) wait_locked((mark){s, s->added});
  pthread_mutex_unlock(&lock);
}
