/* Between threads, whichever side of a message comes second copies it, straight from buffer to buffer. */
#include <string.h>

#include "runtime/transport/waiting.h"
#include "runtime/transport/wire.h"

/* Waking a thread costs about this long, so a wait polls for as long first. */
#define EAGER_SECONDS 30e-6

typedef struct queue {
  transfer *first, **end;
} queue;

typedef struct thread_wire {
  wire base;
  struct hub *hub;
  int rank;
  queue unmatched[2]; /* the sends to this rank, and its receives */
  pthread_cond_t changed;
  int copies; /* that are touching its buffers now */
  bool aborted;
  void *stream, *drained; /* for device buffers: where it copies, and an event to wait for that */
} thread_wire;

typedef struct hub {
  pthread_mutex_t lock; /* of all wires; never held during a host copy */
  const stream_table *streams;
  thread_wire *wires;
  int size;
} hub;

static const char ABORTED[] = "it was given up";

static transfer *unlink_at(queue *q, transfer **link) {
  transfer *t = *link;
  *link = t->next;
  if (!t->next) q->end = link;
  return t;
}

/* Takes the transfer that `t` matches; or else leaves `t` for its match to find. */
static transfer *match_or_queue(hub *h, transfer *t) {
  thread_wire *receiver = &h->wires[t->receives ? t->owner : t->peer];
  queue *others = &receiver->unmatched[!t->receives], *own = &receiver->unmatched[t->receives];
  for (transfer **link = &others->first; *link; link = &(*link)->next)
    if ((*link)->owner == t->peer && (*link)->peer == t->owner && (*link)->channel == t->channel)
      return unlink_at(others, link);
  t->next = NULL;
  *own->end = t;
  own->end = &t->next;
  return NULL;
}

/* Its owner may reuse the transfer as soon as the state is stored. */
static void settle(hub *h, transfer *t, request_state state, const char *problem) {
  thread_wire *owner = &h->wires[t->owner];
  t->problem = problem;
  atomic_store(&t->state, state);
  pthread_cond_broadcast(&owner->changed);
}

static void copy_on_host(hub *h, const transfer *send, const transfer *receive) {
  if (!send->bytes || send->data == receive->data) return;
  h->wires[send->owner].copies++;
  h->wires[receive->owner].copies++;
  pthread_mutex_unlock(&h->lock);
  memcpy(receive->data, send->data, send->bytes);
  pthread_mutex_lock(&h->lock);
  h->wires[send->owner].copies--;
  h->wires[receive->owner].copies--;
}

static const char *copy_on_device(const stream_table *s, void *stream, transfer *send, transfer *receive) {
  const char *problem = send->follows_stream ? s->await(stream, send->ready) : NULL;
  if (!problem && receive->follows_stream) problem = s->await(stream, receive->ready);
  if (!problem && send->bytes && send->data != receive->data)
    problem = s->copy(receive->data, send->data, send->bytes, stream);
  if (!problem) problem = s->record(send->done, stream);
  return problem ? problem : s->record(receive->done, stream);
}

static void deliver(thread_wire *w, transfer *send, transfer *receive) {
  hub *h = w->hub;
  const char *problem = NULL;
  bool fits = send->bytes == receive->bytes;
  send->peer_bytes = receive->bytes;
  receive->peer_bytes = send->bytes;
  if (fits && h->streams) problem = copy_on_device(h->streams, w->stream, send, receive);
  if (fits && !h->streams) copy_on_host(h, send, receive);
  request_state state = fits && !problem ? REQUEST_DONE : REQUEST_FAILED;
  settle(h, send, state, problem);
  settle(h, receive, state, problem);
}

static void start_transfer(wire *base, transfer *t) {
  thread_wire *w = (thread_wire *)base;
  hub *h = w->hub;
  t->owner = w->rank;
  atomic_store(&t->state, REQUEST_PENDING);
  const char *problem = h->streams && t->follows_stream ? h->streams->record(t->ready, t->stream) : NULL;
  pthread_mutex_lock(&h->lock);
  if (problem || w->aborted) {
    settle(h, t, REQUEST_FAILED, problem ? problem : ABORTED);
  } else {
    transfer *other = match_or_queue(h, t);
    if (other) deliver(w, t->receives ? other : t, t->receives ? t : other);
  }
  pthread_mutex_unlock(&h->lock);
}

/* With device buffers, a transfer is settled once its copy has been launched. */
static request_state wait_until_settled(thread_wire *w, transfer *t, double seconds) {
  request_state state = atomic_load(&t->state);
  if (state != REQUEST_PENDING || seconds <= 0) return state;
  double start = monotonic_seconds();
  while (atomic_load(&t->state) == REQUEST_PENDING && monotonic_seconds() < start + EAGER_SECONDS) continue;
  if (atomic_load(&t->state) == REQUEST_PENDING) {
    pthread_mutex_lock(&w->hub->lock);
    while (atomic_load(&t->state) == REQUEST_PENDING &&
           condition_wait_until(&w->changed, &w->hub->lock, start + seconds))
      continue;
    pthread_mutex_unlock(&w->hub->lock);
  }
  return atomic_load(&t->state);
}

static request_state wait_for_event(const stream_table *s, void *event, double seconds,
                                    const char **problem) {
  for (double start = monotonic_seconds();; back_off(start, 1e-4, 1e-3)) {
    bool reached = false;
    *problem = s->query(event, &reached);
    if (*problem) return REQUEST_FAILED;
    if (reached) return REQUEST_DONE;
    if (monotonic_seconds() - start >= seconds) return REQUEST_PENDING;
  }
}

static request_state wait_for_transfer(wire *base, transfer *t, double seconds) {
  thread_wire *w = (thread_wire *)base;
  request_state state = wait_until_settled(w, t, seconds);
  if (state != REQUEST_DONE || !w->hub->streams) return state;
  return wait_for_event(w->hub->streams, t->done, seconds, &t->problem);
}

static request_state order_transfer(wire *base, transfer *t, void *stream, double seconds) {
  thread_wire *w = (thread_wire *)base;
  request_state state = wait_until_settled(w, t, seconds);
  if (state != REQUEST_DONE) return state;
  t->problem = w->hub->streams->await(stream, t->done);
  return t->problem ? REQUEST_FAILED : REQUEST_DONE;
}

static void withdraw(hub *h, queue *q, int owner) {
  for (transfer **link = &q->first; *link;) {
    if ((*link)->owner == owner)
      settle(h, unlink_at(q, link), REQUEST_FAILED, ABORTED);
    else
      link = &(*link)->next;
  }
}

/* A launched copy waits only for work that was launched before it, so this ends. */
static void drain_stream(const stream_table *s, thread_wire *w) {
  const char *problem = s->record(w->drained, w->stream);
  while (!problem && wait_for_event(s, w->drained, 1, &problem) == REQUEST_PENDING) continue;
}

static void abort_wire(wire *base) {
  thread_wire *w = (thread_wire *)base;
  hub *h = w->hub;
  pthread_mutex_lock(&h->lock);
  w->aborted = true;
  withdraw(h, &w->unmatched[true], w->rank);
  for (int r = 0; r < h->size; r++) withdraw(h, &h->wires[r].unmatched[false], w->rank);
  while (w->copies) pthread_cond_wait(&w->changed, &h->lock);
  for (int r = 0; h->streams && r < h->size; r++) drain_stream(h->streams, &h->wires[r]);
  pthread_mutex_unlock(&h->lock);
}

static void *make_resource(arena *a, const char *(*create)(void **), void (*destroy)(void *)) {
  void *made = NULL;
  const char *problem = create(&made);
  if (problem) fail(a->context, PS_ERROR_RUN, "cannot set the device up for messages: %s", problem);
  arena_defer(a, destroy, made);
  return made;
}

static void prepare_transfer(wire *base, arena *a, transfer *t) {
  const stream_table *s = ((thread_wire *)base)->hub->streams;
  if (!s) return;
  t->ready = make_resource(a, s->create_event, s->destroy_event);
  t->done = make_resource(a, s->create_event, s->destroy_event);
}

wire **thread_wires_open(arena *a, int size, const stream_table *streams) {
  static const wire_table table = {prepare_transfer, start_transfer, wait_for_transfer, order_transfer,
                                   abort_wire};
  hub *h = arena_alloc(a, 1, sizeof *h);
  *h = (hub){PTHREAD_MUTEX_INITIALIZER, streams, arena_alloc(a, (size_t)size, sizeof *h->wires), size};
  wire **wires = arena_alloc(a, (size_t)size, sizeof *wires);
  for (int r = 0; r < size; r++) {
    thread_wire *w = &h->wires[r];
    *w = (thread_wire){.base = {&table, streams != NULL, INT32_MAX}, .hub = h, .rank = r};
    for (int side = 0; side < 2; side++) w->unmatched[side].end = &w->unmatched[side].first;
    condition_init(&w->changed);
    if (streams) w->stream = make_resource(a, streams->create_stream, streams->destroy_stream);
    if (streams) w->drained = make_resource(a, streams->create_event, streams->destroy_event);
    wires[r] = &w->base;
  }
  return wires;
}
