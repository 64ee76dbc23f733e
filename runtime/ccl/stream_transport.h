/* What NCCL and HCCL have in common. A communicator's operations go, in order, on its stream. An
 * event makes each follow the compute stream, and another marks its end. */
#ifndef RUNTIME_CCL_STREAM_TRANSPORT_H
#define RUNTIME_CCL_STREAM_TRANSPORT_H

#include <stdatomic.h>

#include "runtime/transport/transport.h"
#include "runtime/transport/waiting.h"

typedef struct stream_transport stream_transport;

/* Those that return text give NULL, or what went wrong. */
typedef struct collective_library {
  const char *name;
  const char *(*create_event)(stream_transport *t, void **event);
  void (*destroy_event)(stream_transport *t, void *event);
  const char *(*record)(stream_transport *t, void *event, void *stream);
  const char *(*await)(stream_transport *t, void *stream, void *event);
  const char *(*query)(stream_transport *t, void *event, bool *reached);
  /* Puts the operations on the stream, or fails. */
  void (*issue)(communicator *c, const operation *operations, int count, void *stream);
  /* A fault that the library has met by itself, such as a lost peer. */
  const char *(*fault)(stream_transport *t);
} collective_library;

enum { TOKEN_BYTES = 128 };

/* Each library's own struct starts with this. */
struct stream_transport {
  transport base;
  const collective_library *library;
  arena *arena;
  const transport_host *host;
  void *send_recv_stream;
  request *draining; /* for stream_drain */
  char *token;       /* TOKEN_BYTES on the device, for operations that carry nothing */
  atomic_bool aborted;
};

/* Each library's own communicator starts with this. */
typedef struct stream_communicator {
  communicator base;
  void *stream;
  bool is_in_line; /* it uses the compute stream instead, where there is one */
} stream_communicator;

void stream_transport_start(stream_transport *t, const transport_table *table,
                            const collective_library *library, arena *a, const transport_host *host);

/* `doing` completes "NCCL failed to ...". */
void need_library(const stream_transport *t, const char *problem, const char *doing);

/* Pauses a loop that has polled since `start`. Most waits are shorter than a sleep can be. */
static inline void pause_polling(double start) { back_off(start, 200e-6, 1e-3); }

/* The elements that an all-to-all sends to, or receives from, one rank. */
static inline int64_t share_of(const operation *o, const int64_t *counts, int rank) {
  return counts ? counts[rank] : o->count;
}

/* On bool, sum is `or` and product is `and`. */
ps_reduction numeric_reduction(const operation *o);

/* For the transport_table. */
void stream_warm_up(communicator *c, int peer);
request *stream_new_request(transport *base);
void stream_post(communicator *c, request *base, const operation *operations, int count, void *stream);
request_state stream_wait(request *base, double seconds);
/* Blocks until the stream has done its work, and fails if the run stops first. */
void stream_drain(stream_transport *t, void *stream);
request_state stream_order(request *base, void *stream, double seconds);

#endif
