/* A transport: what carries one rank's messages and collectives. Groups (group.h) see nothing else of it.
 * They check arguments, cache communicators, reuse requests and keep the deadline, so a transport does not.
 *
 * The transport NAME, other than threads and mpi, is the module pipesplit-NAME.so, which exports a
 * `const transport_table pipesplit_transport` and has DEFINE_MODULE_VERSION. A module links its own copy of
 * libpipesplit for `fail` and arenas, which is safe since they keep no global state.
 *
 * All but `abort` are called on the rank's thread, and may fail through the context of the rank's arena. */
#ifndef RUNTIME_TRANSPORT_TRANSPORT_H
#define RUNTIME_TRANSPORT_TRANSPORT_H

#include "ir/base/context.h"
#include "ir/type.h"
#include "pipesplit/group.h"

typedef enum operation_kind {
  OPERATION_SEND,           /* input, to `peer` */
  OPERATION_RECV,           /* output, from `peer` */
  OPERATION_ALL_REDUCE,     /* input may be output */
  OPERATION_BROADCAST,      /* output, in place, from the root `peer` */
  OPERATION_ALL_GATHER,     /* output holds `count` a rank; input may be this rank's part of it */
  OPERATION_REDUCE_SCATTER, /* input holds `count` a rank; output may be this rank's part of it */
  OPERATION_ALL_TO_ALL,     /* both hold `count` a rank, or what the two lists say */
  OPERATION_BARRIER,
} operation_kind;

/* Any count may be 0, and then its buffer may be NULL. On bool, sum and max are `or`; min and product `and`.
 */
typedef struct operation {
  operation_kind kind;
  dtype dtype;
  ps_reduction reduction;
  int peer; /* within the communicator; only in a batch can it be this rank itself */
  const void *input;
  void *output;
  int64_t count;                               /* elements */
  const int64_t *input_counts, *output_counts; /* of an uneven all-to-all; else NULL */
} operation;

/* What a communicator is for, which decides the stream that its operations go on. */
typedef enum traffic {
  TRAFFIC_ANY,      /* on the rank's stream for messages */
  TRAFFIC_PIPELINE, /* likewise; its receives wait long, beside computing, so they get little of the device */
  TRAFFIC_IN_LINE,  /* collectives whose results are needed at once: on the compute stream */
  TRAFFIC_GRADIENTS, /* sums that run beside computing, on a stream of their own */
  TRAFFIC_KINDS
} traffic;

typedef enum request_state { REQUEST_PENDING, REQUEST_DONE, REQUEST_FAILED } request_state;

/* What a transport may ask of the launch while it opens and connects. */
typedef struct transport_host {
  int rank, size, local_rank;
  double timeout;
  /* Copies `bytes` from the first of `members` to the others, through the store. `key` is used once. */
  void (*share)(const struct transport_host *host, const char *key, const int *members, void *data,
                size_t bytes);
  /* For a loop that polls. It fails once the run has stopped, which it does if `connect`, `warm_up` or `post`
   * lasts longer than the timeout. */
  void (*check)(const struct transport_host *host);
} transport_host;

/* Each implementation's own structs start with these. */
typedef struct transport {
  const struct transport_table *table;
  char failure[256]; /* why a request is REQUEST_FAILED */
} transport;

typedef struct communicator {
  transport *transport;
  int rank, size;
} communicator;

typedef struct request {
  transport *transport;
} request;

typedef struct transport_table {
  const char *name;
  /* The transport closes when `a` is freed, with its communicators and requests; `host` lasts as long. */
  transport *(*open)(arena *a, const transport_host *host);
  /* Called by each of `members`, which are ranks of the world; this one is members[rank]. `key` is the same
   * for all of them, and no other communicator has it. The world's is connected first. */
  communicator *(*connect)(transport *t, const char *key, const int *members, int size, int rank,
                           traffic use);
  /* May be NULL. Sets up both directions with `peer`, which makes the matching call. */
  void (*warm_up)(communicator *c, int peer);
  /* May be NULL. Sets up what these collectives will need, without touching their buffers, and blocks until
   * that is done. All members make the matching call. */
  void (*rehearse)(communicator *c, const operation *operations, int count);
  /* A request, with its events, which is posted again and again: each time after `wait` gave REQUEST_DONE. */
  request *(*new_request)(transport *t);
  /* Starts one collective, several reductions, or sends and receives that advance together, after
   * the work now on the compute `stream`. It does not wait for peers. `operations` lasts until it is done. */
  void (*post)(communicator *c, request *r, const operation *operations, int count, void *stream);
  /* Blocks the host until the request is done, or for about `seconds`, which may be 0. */
  request_state (*wait)(request *r, double seconds);
  /* Makes later work on `stream` follow the request, and gives REQUEST_DONE once that is arranged. One that
   * can do so by an event does not block; one that cannot yet blocks as `wait` does. */
  request_state (*order)(request *r, void *stream, double seconds);
  /* Gives up everything in flight: on return no buffer is touched again and no stream waits for a peer. It
   * may be called again, and from another thread while the rank's own is in any of these functions or is
   * blocked on the device. Later requests fail or stay pending. It does not fail. */
  void (*abort)(transport *t);
} transport_table;

#endif
