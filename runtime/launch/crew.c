#include "runtime/launch/crew.h"

#include <pthread.h>
#include <string.h>

struct crew {
  ps_context *context; /* the caller's */
  ps_context *own;     /* the launching thread's */
  launch_request request;
  pthread_t thread;
  bool has_thread;

  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t changed;
  crew_task *task;
  void *user;
  int64_t tasks; /* that have been given */
  int done;      /* ranks that have done the latest */
  int ranks;     /* in this process; 0 until one has started */
  bool is_dismissed, has_ended;
  ps_status status;
};

static void dismiss(void *argument) {
  crew *c = argument;
  pthread_mutex_lock(&c->lock);
  c->is_dismissed = true;
  pthread_cond_broadcast(&c->changed);
  pthread_mutex_unlock(&c->lock);
}

/* False once there will be no more. */
static bool await_task(crew *c, const launched_rank *self, int64_t finished) {
  pthread_mutex_lock(&c->lock);
  c->ranks = self->shares_process ? self->size : 1;
  if (finished && ++c->done == c->ranks) pthread_cond_broadcast(&c->changed);
  while (c->tasks == finished && !c->is_dismissed) pthread_cond_wait(&c->changed, &c->lock);
  bool goes_on = c->tasks > finished;
  pthread_mutex_unlock(&c->lock);
  return goes_on;
}

static void serve(const launched_rank *self, void *user) {
  crew *c = user;
  arena_defer(self->arena, dismiss, c); /* so that a rank that fails leaves none waiting */
  for (int64_t finished = 0; await_task(c, self, finished); finished++) c->task(self, c->user);
}

static void *launch_crew(void *argument) {
  crew *c = argument;
  trap t;
  if (TRAP(c->own, &t)) launch(&t.scratch, &c->request);
  ps_status status = trap_close(&t);
  pthread_mutex_lock(&c->lock);
  c->status = status;
  c->has_ended = true;
  pthread_cond_broadcast(&c->changed);
  pthread_mutex_unlock(&c->lock);
  return NULL;
}

static void join(crew *c) {
  dismiss(c);
  if (c->has_thread) pthread_join(c->thread, NULL);
  c->has_thread = false;
}

static void release(void *argument) {
  crew *c = argument;
  join(c);
  ps_context_destroy(c->own);
  pthread_cond_destroy(&c->changed);
  pthread_mutex_destroy(&c->lock);
}

crew *crew_start(arena *a, const launch_request *request) {
  crew *c = arena_alloc(a, 1, sizeof *c);
  *c = (crew){.context = a->context,
              .request = *request,
              .lock = PTHREAD_MUTEX_INITIALIZER,
              .changed = PTHREAD_COND_INITIALIZER};
  c->request.body = serve;
  c->request.user = c;
  arena_defer(a, release, c);
  c->own = ps_context_create(&a->context->options);
  if (!c->own) fail(a->context, PS_ERROR_MEMORY, "out of memory");
  c->own->registry = a->context->registry;
  c->has_thread = pthread_create(&c->thread, NULL, launch_crew, c) == 0;
  if (!c->has_thread) fail(a->context, PS_ERROR_RUN, "the system will not start a thread for the ranks");
  return c;
}

void crew_finish(crew *c) {
  join(c);
  if (c->status != PS_OK) memcpy(c->context->error, c->own->error, sizeof c->own->error);
  fail_unless_ok(c->context, c->status);
}

void crew_do(crew *c, crew_task *task, void *user) {
  pthread_mutex_lock(&c->lock);
  c->task = task;
  c->user = user;
  c->done = 0;
  c->tasks++;
  pthread_cond_broadcast(&c->changed);
  while (!c->has_ended && (!c->ranks || c->done < c->ranks)) pthread_cond_wait(&c->changed, &c->lock);
  bool has_ended = c->has_ended;
  pthread_mutex_unlock(&c->lock);
  if (has_ended) crew_finish(c);
}
