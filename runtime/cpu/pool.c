/* Each thread has a share of the items, the same from kernel to kernel so that data stays in its cache, and
 * then takes what is left of the others'. The caller waits for items, never for threads: one that is asleep
 * or has no core delays nothing. */
#include "runtime/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "ir/base/context.h"

/* Kernels follow one another within microseconds, and waking a thread takes tens. */
enum { YIELDS_BEFORE_SLEEP = 400 };

typedef struct worker {
  pool *pool;
  pthread_t thread;
  int64_t end;          /* of its share */
  _Atomic int64_t left; /* the last so many items of its share are not yet taken */
  char own_cache_line[96];
} worker;

/* `function`, `context` and each `end` are read only while holding an item, and set only when none is out. */
struct pool {
  pool_function *function;
  const void *context;
  _Atomic int64_t unfinished;
  atomic_uint round;
  atomic_int sleepers;
  atomic_bool closing;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  int threads, started;
  worker *workers;
};

/* Takes half of what is left at a time: few exchanges, and small pieces at the end. */
static int64_t drain_share(pool *p, worker *owner, int thread) {
  int64_t done = 0;
  for (int64_t left = atomic_load(&owner->left); left > 0;) {
    int64_t taken = (left + 1) / 2;
    if (!atomic_compare_exchange_weak(&owner->left, &left, left - taken)) continue;
    p->function(p->context, thread, owner->end - left, owner->end - left + taken);
    done += taken;
    left -= taken;
  }
  return done;
}

static void drain(pool *p, int thread) {
  for (int i = 0; i < p->threads; i++) {
    int64_t done = drain_share(p, &p->workers[(thread + i) % p->threads], thread);
    if (done) atomic_fetch_sub(&p->unfinished, done);
  }
}

static void await_round_after(pool *p, unsigned seen) {
  for (int i = 0; i < YIELDS_BEFORE_SLEEP; i++) {
    if (atomic_load(&p->round) != seen) return;
    sched_yield();
  }
  pthread_mutex_lock(&p->lock);
  atomic_fetch_add(&p->sleepers, 1);
  while (atomic_load(&p->round) == seen) pthread_cond_wait(&p->wake, &p->lock);
  atomic_fetch_sub(&p->sleepers, 1);
  pthread_mutex_unlock(&p->lock);
}

static void start_round(pool *p) {
  atomic_fetch_add(&p->round, 1);
  if (!atomic_load(&p->sleepers)) return;
  pthread_mutex_lock(&p->lock);
  pthread_cond_broadcast(&p->wake);
  pthread_mutex_unlock(&p->lock);
}

static void *serve(void *argument) {
  worker *self = argument;
  pool *p = self->pool;
  for (unsigned seen = 0;;) {
    await_round_after(p, seen);
    seen = atomic_load(&p->round);
    if (atomic_load(&p->closing)) return NULL;
    drain(p, (int)(self - p->workers));
  }
}

void pool_run(pool *p, pool_function *function, const void *context, int64_t items) {
  p->function = function;
  p->context = context;
  atomic_store(&p->unfinished, items);
  for (int64_t i = 0, start = 0; i < p->threads; start = p->workers[i++].end) {
    p->workers[i].end = (items * (i + 1) + p->threads - 1) / p->threads;
    atomic_store(&p->workers[i].left, p->workers[i].end - start);
  }
  start_round(p);
  drain(p, 0);
  while (atomic_load(&p->unfinished)) sched_yield();
}

static void close_pool(void *resource) {
  pool *p = resource;
  atomic_store(&p->closing, true);
  start_round(p);
  for (int i = 1; i < p->started; i++) pthread_join(p->workers[i].thread, NULL);
  pthread_cond_destroy(&p->wake);
  pthread_mutex_destroy(&p->lock);
}

pool *pool_open(arena *a, int threads) {
  pool *p = arena_alloc(a, 1, sizeof *p);
  p->workers = arena_alloc(a, threads, sizeof *p->workers);
  p->threads = threads;
  pthread_mutex_init(&p->lock, NULL);
  pthread_cond_init(&p->wake, NULL);
  arena_defer(a, close_pool, p);
  for (p->started = 1; p->started < threads; p->started++) {
    worker *next = &p->workers[p->started];
    next->pool = p;
    int error = pthread_create(&next->thread, NULL, serve, next);
    if (error)
      fail(a->context, PS_ERROR_RUN, "cannot start %d threads: %s; lower --threads", threads,
           strerror(error));
  }
  return p;
}
