/* A wire moves bytes between two ranks. The threads, sockets and MPI transports differ only in their wire:
 * wire_transport.c builds requests and collectives on each, so that all give the same bits. */
#ifndef RUNTIME_TRANSPORT_WIRE_H
#define RUNTIME_TRANSPORT_WIRE_H

#include <stdatomic.h>

#include "runtime/transport/streams.h"
#include "runtime/transport/transport.h"

/* Transfers between two ranks on one channel match in order. A send is never buffered. */
typedef struct transfer {
  bool receives;
  int peer, channel; /* the peer is a rank of the world, and may be this one */
  void *data;
  size_t bytes;
  bool follows_stream; /* device buffers only: it starts after the work now on `stream` */
  void *stream;

  /* Why it is REQUEST_FAILED: a lasting text; or NULL for a peer that has `peer_bytes`. */
  const char *problem;
  size_t peer_bytes;

  /* The wire's own. */
  _Atomic request_state state;
  struct transfer *next;
  int owner;
  void *ready, *done; /* events */
  bool is_with_mpi;
  uint64_t handle; /* MPI's request */
} transfer;

typedef struct wire wire;

/* Any thread may call these, and only `prepare` fails through a context. */
typedef struct wire_table {
  /* May be NULL. Gives a new transfer what it needs, until `a` is freed. */
  void (*prepare)(wire *w, arena *a, transfer *t);
  void (*start)(wire *w, transfer *t);
  /* These three are as in transport_table. `order` is NULL on a wire that only has host buffers. */
  request_state (*wait)(wire *w, transfer *t, double seconds);
  request_state (*order)(wire *w, transfer *t, void *stream, double seconds);
  void (*abort)(wire *w);
} wire_table;

struct wire {
  const wire_table *table;
  bool has_device_buffers;
  int last_channel;
};

/* One wire for each of `size` threads. `streams` is NULL for host buffers. */
wire **thread_wires_open(arena *a, int size, const stream_table *streams);

transport *wire_transport_open(arena *a, const transport_host *host, wire *w);

#endif
