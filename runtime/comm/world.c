#include "runtime/comm/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void *reallocate_for_member(void *user, void *block, size_t bytes) {
  return context_reallocate(((member *)user)->world->context, block, bytes);
}

/* An error is only kept, since the rank may yet deal with it, or another may have failed first. */
static void report_for_member(void *user, const ps_diagnostic *d) {
  member *m = user;
  if (d->severity == PS_ERROR) {
    kept_error *e = &m->error;
    bool has_excerpt = d->excerpt && d->excerpt_length < sizeof e->excerpt;
    snprintf(e->message, sizeof e->message, "%s", d->message);
    snprintf(e->file, sizeof e->file, "%s", d->file ? d->file : "");
    snprintf(e->excerpt, sizeof e->excerpt, "%.*s", has_excerpt ? (int)d->excerpt_length : 0,
             has_excerpt ? d->excerpt : "");
    e->line = d->line;
    e->column = d->column;
    return;
  }
  const ps_context *launcher = m->world->context;
  pthread_mutex_lock(&m->world->report_lock);
  if (launcher->options.report) launcher->options.report(launcher->options.user, d);
  pthread_mutex_unlock(&m->world->report_lock);
}

static void destroy_context(void *context) { ps_context_destroy(context); }

static void init_member(arena *a, world *w, int index) {
  member *m = &w->members[index];
  m->host = (transport_host){.rank = w->meeting->rank + index,
                             .size = w->meeting->size,
                             .local_rank = w->meeting->local_rank + index,
                             .timeout = w->options.timeout};
  m->world = w;
  m->store.member = m;
  m->position = (rank_position){.stage = -1};
  m->finished_end = &m->finished;
  pthread_mutex_init(&m->lock, NULL);
  pthread_mutex_init(&m->transport_lock, NULL);
  m->context = ps_context_create(&(ps_context_options){.size = sizeof(ps_context_options),
                                                       .reallocate = reallocate_for_member,
                                                       .report = report_for_member,
                                                       .user = m});
  if (!m->context) fail(a->context, PS_ERROR_MEMORY, "out of memory: could not make a rank's context");
  arena_defer(a, destroy_context, m->context);
  m->context->stopped = &w->stopped;
}

world *world_new(arena *a, const ps_launch_options *options, meeting *m, int member_count) {
  world *w = arena_alloc(a, 1, sizeof *w);
  w->context = a->context;
  w->options = *options;
  w->meeting = m;
  w->members = arena_alloc(a, (size_t)member_count, sizeof *w->members);
  w->member_count = member_count;
  pthread_mutex_init(&w->report_lock, NULL);
  pthread_mutex_init(&w->lock, NULL);
  condition_init(&w->changed);
  for (int i = 0; i < member_count; i++) init_member(a, w, i);
  return w;
}

void world_stop(world *w, ps_status status, int failed_rank, const kept_error *cause) {
  pthread_mutex_lock(&w->lock);
  if (!atomic_load(&w->stopped)) {
    w->status = status;
    w->failed_rank = failed_rank;
    w->cause = *cause;
    for (int i = 0; i < w->member_count; i++) w->members[i].last_seen = member_whereabouts(&w->members[i]);
    atomic_store(&w->stopped, true);
    pthread_cond_broadcast(&w->changed);
  }
  pthread_mutex_unlock(&w->lock);
}

void member_give_up(member *m, ps_status status) {
  world *w = m->world;
  if (!m->error.message[0])
    snprintf(m->error.message, sizeof m->error.message, "rank %d ended with status %d", m->host.rank, status);
  world_stop(w, status, m->host.rank, &m->error);
  pthread_mutex_lock(&w->lock);
  while (!w->released) pthread_cond_wait(&w->changed, &w->lock);
  pthread_mutex_unlock(&w->lock);
  /* The watch cannot have aborted a transport that opened later. */
  if (m->transport) m->transport->table->abort(m->transport);
}

void member_fail(member *m, ps_status status, const char *format, ...) {
  char message[NOTICE_TEXT];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  notify(m->context, PS_ERROR, (location){0}, "%s", message);
  member_give_up(m, status);
  fail(m->context, status, "%s", message);
}

void member_check(member *m) {
  world *w = m->world;
  if (atomic_load(&w->stopped)) member_fail(m, w->status, "the run has stopped: %s", w->cause.message);
}

void group_abandon(ps_group *group) { member_give_up(group->member, PS_ERROR_RUN); }

void group_at(ps_group *group, const char *activity, int64_t step, int stage, int micro_batch) {
  member *m = group->member;
  pthread_mutex_lock(&m->lock);
  m->position.activity = activity;
  m->position.step = step;
  m->position.stage = stage;
  m->position.micro_batch = micro_batch;
  m->position.wait.serial = 0;
  pthread_mutex_unlock(&m->lock);
  member_check(m);
}

void member_begin_wait(member *m, rank_wait *outer, const char *verb, const char *what,
                       const char *preposition, int peer) {
  rank_wait wait = {.serial = ++m->waits, .verb = verb, .preposition = preposition, .peer = peer};
  memcpy(wait.what, what, strnlen(what, sizeof wait.what - 1));
  pthread_mutex_lock(&m->lock);
  *outer = m->position.wait;
  m->position.wait = wait;
  pthread_mutex_unlock(&m->lock);
}

void member_end_wait(member *m, const rank_wait *outer) {
  pthread_mutex_lock(&m->lock);
  m->position.wait = *outer;
  pthread_mutex_unlock(&m->lock);
}

static void append(char *out, size_t room, const char *format, ...) PRINTF_LIKE(3);
static void append(char *out, size_t room, const char *format, ...) {
  size_t used = strlen(out);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(out + used, room - used, format, arguments);
  va_end(arguments);
}

void describe_wait(char *out, size_t room, const rank_wait *wait) {
  snprintf(out, room, "%s %s", wait->verb, wait->what);
  if (wait->preposition) append(out, room, " %s rank %d", wait->preposition, wait->peer);
}

notice member_whereabouts(member *m) {
  pthread_mutex_lock(&m->lock);
  rank_position p = m->position;
  pthread_mutex_unlock(&m->lock);
  notice n = {.kind = NOTICE_PRESENT, .from = m->host.rank, .is_waiting = p.wait.serial != 0};
  n.waits_for = n.is_waiting ? p.wait.peer : NO_RANK;
  append(n.text, sizeof n.text, "in %s", p.activity ? p.activity : "its own work");
  if (p.stage >= 0) append(n.text, sizeof n.text, " (stage %d, micro-batch %d)", p.stage, p.micro_batch);
  if (p.step > 0) append(n.text, sizeof n.text, " of step %" PRId64, p.step);
  if (!n.is_waiting) return n;
  char wait[256];
  describe_wait(wait, sizeof wait, &p.wait);
  append(n.text, sizeof n.text, ", waiting %s", wait);
  return n;
}
