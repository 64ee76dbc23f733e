/* A transport over a wire. Sends and receives start on the caller's thread. Collectives take several rounds,
 * so they run, in the order posted, on a thread that starts with the first of them. Gradient sums have a
 * second thread, so that nothing queues behind them. */
#include <stdio.h>
#include <string.h>

#include "runtime/transport/collectives.h"
#include "runtime/transport/waiting.h"

/* A communicator's channels. A gate is an empty message from a rank to itself, by which a collective follows
 * the compute stream. */
enum { MESSAGE_CHANNEL, COLLECTIVE_CHANNEL, GATE_CHANNEL, CHANNELS_EACH };

typedef struct wire_communicator {
  communicator base;
  collective_group group;
  int first_channel;
  struct collective_queue *queue;
} wire_communicator;

typedef struct wire_request {
  request base;
  transfer *transfers; /* of its messages; or of a collective's gate */
  int capacity, count, finished;

  const operation *collective; /* or NULL */
  int collective_count;
  const wire_communicator *communicator;
  struct wire_request *next;
  request_state state; /* of the collective; under the lock */
  const transfer *failed;
} wire_request;

typedef struct collective_queue {
  struct wire_transport *owner;
  collective_workspace *workspace; /* NULL until the thread runs */
  pthread_t thread;
  wire_request *first, **end; /* the first stays queued while it runs */
  bool closing;
} collective_queue;

typedef struct wire_transport {
  transport base;
  arena *arena;
  const transport_host *host;
  wire *wire;
  int led; /* how many communicators have had this rank as their first */

  pthread_mutex_t lock; /* of both queues */
  pthread_cond_t changed;
  collective_queue usual, gradients;
} wire_transport;

static request_state wait_for_transfers(wire *w, wire_request *r, double seconds) {
  for (; r->finished < r->count; r->finished++) {
    request_state state = w->table->wait(w, &r->transfers[r->finished], seconds);
    if (state == REQUEST_FAILED) r->failed = &r->transfers[r->finished];
    /* A later transfer's failure may be why this one waits. */
    for (int i = r->finished + 1; state == REQUEST_PENDING && i < r->count; i++) {
      if (atomic_load(&r->transfers[i].state) != REQUEST_FAILED) continue;
      r->failed = &r->transfers[i];
      state = REQUEST_FAILED;
    }
    if (state != REQUEST_DONE) return state;
  }
  return REQUEST_DONE;
}

static void run_collective(wire_transport *t, wire_request *r) {
  while (wait_for_transfers(t->wire, r, WAIT_SLICE) == REQUEST_PENDING) continue;
  for (int i = 0; i < r->collective_count && !r->failed; i++)
    r->failed = collective_run(r->communicator->queue->workspace, &r->communicator->group, &r->collective[i]);
}

static void *run_collectives(void *argument) {
  collective_queue *q = argument;
  wire_transport *t = q->owner;
  pthread_mutex_lock(&t->lock);
  while (q->first || !q->closing) {
    wire_request *r = q->first;
    if (!r) {
      pthread_cond_wait(&t->changed, &t->lock);
      continue;
    }
    pthread_mutex_unlock(&t->lock);
    run_collective(t, r);
    pthread_mutex_lock(&t->lock);
    r->state = r->failed ? REQUEST_FAILED : REQUEST_DONE;
    q->first = r->next;
    if (!q->first) q->end = &q->first;
    pthread_cond_broadcast(&t->changed);
  }
  pthread_mutex_unlock(&t->lock);
  return NULL;
}

static void stop_thread(void *argument) {
  collective_queue *q = argument;
  wire_transport *t = q->owner;
  pthread_mutex_lock(&t->lock);
  q->closing = true;
  pthread_cond_broadcast(&t->changed);
  pthread_mutex_unlock(&t->lock);
  pthread_join(q->thread, NULL);
}

static void start_thread(wire_transport *t, collective_queue *q) {
  collective_workspace *workspace = collective_workspace_new(t->arena, t->wire, t->host->size);
  int error = pthread_create(&q->thread, NULL, run_collectives, q);
  if (error) fail(t->arena->context, PS_ERROR_RUN, "cannot start a thread: %s", strerror(error));
  arena_defer(t->arena, stop_thread, q);
  q->workspace = workspace;
}

static communicator *connect_members(transport *base, const char *key, const int *members, int size, int rank,
                                     traffic use) {
  wire_transport *t = (wire_transport *)base;
  /* Unique without agreement, since no two ranks number alike. The world, which is first, has 0. */
  int64_t number = rank == 0 ? (int64_t)t->led++ * t->host->size + t->host->rank : 0;
  t->host->share(t->host, key, members, &number, sizeof number);
  if ((number + 1) * CHANNELS_EACH > t->wire->last_channel)
    fail(t->arena->context, PS_ERROR_RUN, "this transport has no room for another group");
  wire_communicator *c = arena_alloc(t->arena, 1, sizeof *c);
  c->base = (communicator){base, rank, size};
  c->queue = use == TRAFFIC_GRADIENTS ? &t->gradients : &t->usual;
  c->first_channel = (int)number * CHANNELS_EACH;
  c->group = (collective_group){arena_copy(t->arena, members, (size_t)size, sizeof *members), rank, size,
                                c->first_channel + COLLECTIVE_CHANNEL};
  return &c->base;
}

static void make_room(wire_transport *t, wire_request *r, int count) {
  if (count <= r->capacity) return;
  int capacity = count > 2 * r->capacity ? count : 2 * r->capacity;
  transfer *transfers = arena_alloc(t->arena, (size_t)capacity, sizeof *transfers);
  for (int i = 0; t->wire->table->prepare && i < capacity; i++)
    t->wire->table->prepare(t->wire, t->arena, &transfers[i]);
  r->transfers = transfers;
  r->capacity = capacity;
}

static request *new_request(transport *base) {
  wire_transport *t = (wire_transport *)base;
  wire_request *r = arena_alloc(t->arena, 1, sizeof *r);
  r->base.transport = base;
  make_room(t, r, t->wire->has_device_buffers ? 2 : 1);
  return &r->base;
}

static void start_messages(wire_transport *t, wire_request *r, const operation *operations, int count,
                           int channel, void *stream) {
  make_room(t, r, count);
  for (r->count = 0; r->count < count; r->count++) {
    const operation *o = &operations[r->count];
    transfer *next = &r->transfers[r->count];
    next->receives = o->kind == OPERATION_RECV;
    next->peer = r->communicator->group.members[o->peer];
    next->channel = r->communicator->first_channel + channel;
    next->data = next->receives ? o->output : (void *)o->input;
    next->bytes = (size_t)(o->count * dtype_size(o->dtype));
    next->follows_stream = true;
    next->stream = stream;
    t->wire->table->start(t->wire, next);
  }
}

static void queue_collective(wire_transport *t, wire_request *r, void *stream) {
  collective_queue *q = r->communicator->queue;
  if (!q->workspace) start_thread(t, q);
  int self = r->communicator->base.rank;
  const operation gate[] = {{.kind = OPERATION_SEND, .peer = self}, {.kind = OPERATION_RECV, .peer = self}};
  start_messages(t, r, gate, t->wire->has_device_buffers ? 2 : 0, GATE_CHANNEL, stream);
  pthread_mutex_lock(&t->lock);
  r->state = REQUEST_PENDING;
  r->next = NULL;
  *q->end = r;
  q->end = &r->next;
  pthread_cond_broadcast(&t->changed);
  pthread_mutex_unlock(&t->lock);
}

static void post(communicator *c, request *base, const operation *operations, int count, void *stream) {
  wire_transport *t = (wire_transport *)c->transport;
  wire_request *r = (wire_request *)base;
  bool is_collective = operations->kind != OPERATION_SEND && operations->kind != OPERATION_RECV;
  r->communicator = (wire_communicator *)c;
  r->collective = is_collective ? operations : NULL;
  r->collective_count = count;
  r->finished = 0;
  r->failed = NULL;
  if (is_collective)
    queue_collective(t, r, stream);
  else
    start_messages(t, r, operations, count, MESSAGE_CHANNEL, stream);
}

static void explain(wire_transport *t, const transfer *failed) {
  char *out = t->base.failure;
  const char *own = failed->receives ? "expects" : "sends", *other = failed->receives ? "sends" : "expects";
  if (failed->problem)
    snprintf(out, sizeof t->base.failure, "%s", failed->problem);
  else
    snprintf(out, sizeof t->base.failure, "the sizes differ: rank %d %s %zu bytes, but rank %d %s %zu",
             t->host->rank, own, failed->bytes, failed->peer, other, failed->peer_bytes);
}

static request_state wait_for_collective(wire_transport *t, wire_request *r, double seconds) {
  double deadline = monotonic_seconds() + seconds;
  pthread_mutex_lock(&t->lock);
  while (r->state == REQUEST_PENDING && seconds > 0 && condition_wait_until(&t->changed, &t->lock, deadline))
    continue;
  request_state state = r->state;
  pthread_mutex_unlock(&t->lock);
  return state;
}

static request_state wait_for_request(request *base, double seconds) {
  wire_transport *t = (wire_transport *)base->transport;
  wire_request *r = (wire_request *)base;
  request_state state =
      r->collective ? wait_for_collective(t, r, seconds) : wait_for_transfers(t->wire, r, seconds);
  if (state == REQUEST_FAILED) explain(t, r->failed);
  return state;
}

static request_state order_request(request *base, void *stream, double seconds) {
  wire_transport *t = (wire_transport *)base->transport;
  wire_request *r = (wire_request *)base;
  if (r->collective || !t->wire->has_device_buffers) return wait_for_request(base, seconds);
  for (int i = r->finished; i < r->count; i++) {
    request_state state = t->wire->table->order(t->wire, &r->transfers[i], stream, seconds);
    if (state == REQUEST_FAILED) explain(t, &r->transfers[i]);
    if (state != REQUEST_DONE) return state;
  }
  return REQUEST_DONE;
}

static void abort_transport(transport *base) {
  wire_transport *t = (wire_transport *)base;
  t->wire->table->abort(t->wire);
  pthread_mutex_lock(&t->lock);
  while (t->usual.first || t->gradients.first) pthread_cond_wait(&t->changed, &t->lock);
  pthread_mutex_unlock(&t->lock);
}

transport *wire_transport_open(arena *a, const transport_host *host, wire *w) {
  static const transport_table table = {.name = "wire",
                                        .connect = connect_members,
                                        .new_request = new_request,
                                        .post = post,
                                        .wait = wait_for_request,
                                        .order = order_request,
                                        .abort = abort_transport};
  wire_transport *t = arena_alloc(a, 1, sizeof *t);
  *t = (wire_transport){
      .base.table = &table, .arena = a, .host = host, .wire = w, .lock = PTHREAD_MUTEX_INITIALIZER};
  t->usual = (collective_queue){.owner = t, .end = &t->usual.first};
  t->gradients = (collective_queue){.owner = t, .end = &t->gradients.first};
  condition_init(&t->changed);
  return &t->base;
}
