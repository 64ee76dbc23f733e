#include "runtime/ccl/stream_transport.h"

#include <stdio.h>

typedef struct stream_request {
  request base;
  void *ready, *done; /* events, on the compute stream and on the communicator's */
} stream_request;

void stream_transport_start(stream_transport *t, const transport_table *table,
                            const collective_library *library, arena *a, const transport_host *host) {
  *t = (stream_transport){.base.table = table, .library = library, .arena = a, .host = host};
}

void need_library(const stream_transport *t, const char *problem, const char *doing) {
  if (problem) fail(t->arena->context, PS_ERROR_RUN, "%s failed to %s: %s", t->library->name, doing, problem);
}

ps_reduction numeric_reduction(const operation *o) {
  if (o->dtype != DTYPE_BOOL) return o->reduction;
  return o->reduction == PS_SUM || o->reduction == PS_MAX ? PS_MAX : PS_MIN;
}

void stream_warm_up(communicator *c, int peer) {
  stream_transport *t = (stream_transport *)c->transport;
  const operation both_ways[] = {
      {.kind = OPERATION_SEND, .dtype = DTYPE_U8, .peer = peer, .input = t->token, .count = 1},
      {.kind = OPERATION_RECV,
       .dtype = DTYPE_U8,
       .peer = peer,
       .output = t->token + TOKEN_BYTES / 2,
       .count = 1}};
  t->library->issue(c, both_ways, 2, ((stream_communicator *)c)->stream);
}

static void destroy_request(void *resource) {
  stream_request *r = resource;
  stream_transport *t = (stream_transport *)r->base.transport;
  if (r->ready) t->library->destroy_event(t, r->ready);
  if (r->done) t->library->destroy_event(t, r->done);
}

request *stream_new_request(transport *base) {
  stream_transport *t = (stream_transport *)base;
  stream_request *r = arena_alloc(t->arena, 1, sizeof *r);
  r->base.transport = base;
  arena_defer(t->arena, destroy_request, r);
  need_library(t, t->library->create_event(t, &r->ready), "create an event");
  need_library(t, t->library->create_event(t, &r->done), "create an event");
  return &r->base;
}

void stream_post(communicator *c, request *base, const operation *operations, int count, void *stream) {
  stream_transport *t = (stream_transport *)c->transport;
  stream_request *r = (stream_request *)base;
  if (t->aborted) return;
  const stream_communicator *own = (stream_communicator *)c;
  void *carrier = own->is_in_line && stream ? stream : own->stream;
  if (carrier != stream) {
    need_library(t, t->library->record(t, r->ready, stream), "record an event");
    need_library(t, t->library->await(t, carrier, r->ready), "follow the compute stream");
  }
  t->library->issue(c, operations, count, carrier);
  need_library(t, t->library->record(t, r->done, carrier), "record an event");
}

static request_state failed(stream_transport *t, const char *problem) {
  snprintf(t->base.failure, sizeof t->base.failure, "%s failed: %s", t->library->name,
           t->aborted ? "the run has stopped" : problem);
  return REQUEST_FAILED;
}

request_state stream_wait(request *base, double seconds) {
  stream_transport *t = (stream_transport *)base->transport;
  double start = monotonic_seconds();
  for (;; pause_polling(start)) {
    bool reached = false;
    const char *problem = t->library->query(t, ((stream_request *)base)->done, &reached);
    /* After the query: an operation that is given up also lets its event pass. */
    if (!problem) problem = t->library->fault(t);
    if (problem || t->aborted) return failed(t, problem);
    if (reached) return REQUEST_DONE;
    if (monotonic_seconds() - start >= seconds) return REQUEST_PENDING;
  }
}

void stream_drain(stream_transport *t, void *stream) {
  if (!t->draining) t->draining = stream_new_request(&t->base);
  need_library(t, t->library->record(t, ((stream_request *)t->draining)->done, stream), "record an event");
  for (request_state state = REQUEST_PENDING; state != REQUEST_DONE;) {
    state = stream_wait(t->draining, WAIT_SLICE);
    t->host->check(t->host);
    if (state == REQUEST_FAILED) fail(t->arena->context, PS_ERROR_RUN, "%s", t->base.failure);
  }
}

request_state stream_order(request *base, void *stream, double seconds) {
  stream_transport *t = (stream_transport *)base->transport;
  if (!stream || t->aborted) return stream_wait(base, seconds);
  const char *problem = t->library->await(t, stream, ((stream_request *)base)->done);
  return problem ? failed(t, problem) : REQUEST_DONE;
}
