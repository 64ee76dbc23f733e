/* Between processes of one host, over a Unix socket for each pair. A receive says that it is ready, and only
 * then does the send put its bytes on the socket, so nothing waits in a buffer for its place. A thread of the
 * wire's own moves the bytes while the rank computes. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for accept4 */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "ir/base/file.h"
#include "runtime/transport/meeting.h"
#include "runtime/transport/waiting.h"

typedef struct header {
  int32_t is_ready, channel; /* a receive's word that it is ready; or else a send's bytes follow */
  uint64_t bytes;
} header;

typedef struct peer {
  int in, out;        /* one socket, but for a rank's way to itself */
  const char *broken; /* why nothing more can pass; or NULL */
  transfer *sends;    /* whose receives are not ready */
  transfer *outgoing; /* receives to announce, and sends to write */
  transfer *receives; /* announced */
  header *ready;      /* the peer's receives whose sends have not started */
  size_t ready_count, ready_room;
  size_t written, read; /* of the present frames, with their headers */
  header incoming;
  transfer *filling;
} peer;

typedef struct socket_wire {
  wire base;
  peer *peers;
  struct pollfd *polled; /* each peer's `in` and `out`, then the bell */
  int size, bell;
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool closing;
} socket_wire;

static void append(transfer **list, transfer *t) {
  while (*list) list = &(*list)->next;
  t->next = NULL;
  *list = t;
}

static transfer *take_first(transfer **list, int channel) {
  while (*list && (*list)->channel != channel) list = &(*list)->next;
  transfer *t = *list;
  if (t) *list = t->next;
  return t;
}

static void settle(socket_wire *w, transfer *t, request_state state, const char *problem) {
  t->problem = problem;
  atomic_store(&t->state, state);
  pthread_cond_broadcast(&w->changed);
}

static void break_off(socket_wire *w, peer *p, const char *why) {
  if (p->filling) append(&p->receives, p->filling);
  transfer **lists[] = {&p->sends, &p->outgoing, &p->receives};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
    while (*lists[i]) settle(w, take_first(lists[i], (*lists[i])->channel), REQUEST_FAILED, why);
  p->filling = NULL;
  p->broken = why;
}

static void match(socket_wire *w, peer *p, transfer *send, header ready) {
  send->peer_bytes = ready.bytes;
  if (ready.bytes == send->bytes)
    append(&p->outgoing, send);
  else
    settle(w, send, REQUEST_FAILED, NULL);
}

static void note_ready(socket_wire *w, peer *p) {
  transfer *send = take_first(&p->sends, p->incoming.channel);
  if (send) {
    match(w, p, send, p->incoming);
    return;
  }
  if (p->ready_count == p->ready_room) {
    header *grown = reallocarray(p->ready, p->ready_room = 2 * p->ready_room + 64, sizeof *grown);
    if (!grown) {
      break_off(w, p, "there is no memory to note a receive");
      return;
    }
    p->ready = grown;
  }
  p->ready[p->ready_count++] = p->incoming;
}

/* False once the socket will take or give no more for now. */
static bool advance(socket_wire *w, peer *p, ssize_t moved, size_t *position) {
  if (moved > 0) *position += (size_t)moved;
  if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR))
    break_off(w, p, "the peer's process has ended");
  return moved > 0;
}

static void write_frames(socket_wire *w, peer *p) {
  for (transfer *t; (t = p->outgoing);) {
    header h = {t->receives, t->channel, t->bytes};
    size_t end = sizeof h + (t->receives ? 0 : t->bytes);
    while (p->written < end) {
      bool in_header = p->written < sizeof h;
      const char *from = in_header ? (char *)&h + p->written : (char *)t->data + (p->written - sizeof h);
      size_t left = (in_header ? sizeof h : end) - p->written;
      if (!advance(w, p, send(p->out, from, left, MSG_DONTWAIT | MSG_NOSIGNAL), &p->written)) return;
    }
    p->written = 0;
    p->outgoing = t->next;
    if (t->receives)
      append(&p->receives, t);
    else
      settle(w, t, REQUEST_DONE, NULL);
  }
}

static void read_frames(socket_wire *w, peer *p) {
  header *h = &p->incoming;
  while (!p->broken) {
    while (p->read < sizeof *h)
      if (!advance(w, p, recv(p->in, (char *)h + p->read, sizeof *h - p->read, MSG_DONTWAIT), &p->read))
        return;
    if (h->is_ready) {
      p->read = 0;
      note_ready(w, p);
      continue;
    }
    if (!p->filling) p->filling = take_first(&p->receives, h->channel);
    transfer *t = p->filling;
    if (!t || t->bytes != h->bytes) {
      break_off(w, p, "the peer sent what was not asked for");
      return;
    }
    for (size_t got; (got = p->read - sizeof *h) < t->bytes;)
      if (!advance(w, p, recv(p->in, (char *)t->data + got, t->bytes - got, MSG_DONTWAIT), &p->read)) return;
    p->read = 0;
    p->filling = NULL;
    settle(w, t, REQUEST_DONE, NULL);
  }
}

static void *move_bytes(void *argument) {
  socket_wire *w = argument;
  pthread_mutex_lock(&w->lock);
  while (!w->closing) {
    struct pollfd *polled = w->polled;
    for (peer *p = w->peers; p < w->peers + w->size; p++, polled += 2) {
      if (polled->revents) read_frames(w, p);
      write_frames(w, p);
      polled[0] = (struct pollfd){.fd = p->broken ? -1 : p->in, .events = POLLIN};
      polled[1] = (struct pollfd){.fd = p->outgoing ? p->out : -1, .events = POLLOUT};
    }
    *polled = (struct pollfd){.fd = w->bell, .events = POLLIN};
    pthread_mutex_unlock(&w->lock);
    poll(w->polled, 2 * (nfds_t)w->size + 1, -1);
    if (polled->revents) eventfd_read(w->bell, &(eventfd_t){0});
    pthread_mutex_lock(&w->lock);
  }
  pthread_mutex_unlock(&w->lock);
  return NULL;
}

static void start_send(socket_wire *w, peer *p, transfer *t) {
  for (size_t i = 0; i < p->ready_count; i++) {
    if (p->ready[i].channel != t->channel) continue;
    match(w, p, t, p->ready[i]);
    memmove(p->ready + i, p->ready + i + 1, (--p->ready_count - i) * sizeof *p->ready);
    return;
  }
  append(&p->sends, t);
}

static void start_transfer(wire *base, transfer *t) {
  socket_wire *w = (socket_wire *)base;
  peer *p = &w->peers[t->peer];
  atomic_store(&t->state, REQUEST_PENDING);
  pthread_mutex_lock(&w->lock);
  if (p->broken)
    settle(w, t, REQUEST_FAILED, p->broken);
  else if (t->receives)
    append(&p->outgoing, t);
  else
    start_send(w, p, t);
  write_frames(w, p);
  if (p->outgoing) eventfd_write(w->bell, 1);
  pthread_mutex_unlock(&w->lock);
}

static request_state wait_for_transfer(wire *base, transfer *t, double seconds) {
  socket_wire *w = (socket_wire *)base;
  double deadline = monotonic_seconds() + seconds;
  pthread_mutex_lock(&w->lock);
  while (atomic_load(&t->state) == REQUEST_PENDING && seconds > 0 &&
         condition_wait_until(&w->changed, &w->lock, deadline))
    continue;
  pthread_mutex_unlock(&w->lock);
  return atomic_load(&t->state);
}

static void abort_wire(wire *base) {
  socket_wire *w = (socket_wire *)base;
  pthread_mutex_lock(&w->lock);
  for (int r = 0; r < w->size; r++) break_off(w, &w->peers[r], "it was given up");
  pthread_mutex_unlock(&w->lock);
}

static void close_wire(void *argument) {
  socket_wire *w = argument;
  pthread_mutex_lock(&w->lock);
  w->closing = true;
  eventfd_write(w->bell, 1);
  pthread_mutex_unlock(&w->lock);
  pthread_join(w->thread, NULL);
  for (int r = 0; r < w->size; r++) free(w->peers[r].ready);
}

static int kept(arena *a, int descriptor) {
  if (descriptor < 0) fail(a->context, PS_ERROR_RUN, "cannot open a socket: %s", strerror(errno));
  return keep_open(a, descriptor);
}

static int new_socket(arena *a) {
  return kept(a, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

/* By way of the descriptor, since an address holds only a short path. */
static struct sockaddr_un address_of(int folder, int rank) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket-%d", folder, rank);
  return address;
}

static void be_patient(arena *a, const ps_launch_options *options, double start) {
  meeting_check_patience(a->context, options, start, "the other ranks' sockets, which reach only one host");
  back_off(start, 0, WAIT_SLICE);
}

/* Each rank calls those before it, and says who it is. */
static void connect_peers(arena *a, socket_wire *w, const ps_launch_options *options, int folder, int rank) {
  double start = monotonic_seconds();
  int listener = new_socket(a), loop[2] = {-1, -1};
  struct sockaddr_un own = address_of(folder, rank);
  if (bind(listener, (struct sockaddr *)&own, sizeof own) || listen(listener, w->size))
    fail_for_file(a->context, "make a socket in the store", options->store);
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, loop);
  w->peers[rank] = (peer){.in = kept(a, loop[0]), .out = kept(a, loop[1])};
  for (int r = 0; r < rank; r++) {
    int s = new_socket(a);
    struct sockaddr_un other = address_of(folder, r);
    while (connect(s, (struct sockaddr *)&other, sizeof other)) be_patient(a, options, start);
    while (send(s, &rank, sizeof rank, MSG_NOSIGNAL) != sizeof rank) be_patient(a, options, start);
    w->peers[r] = (peer){.in = s, .out = s};
  }
  for (int later = rank + 1; later < w->size; later++) {
    int s, r = 0;
    while ((s = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) < 0 && errno == EAGAIN)
      be_patient(a, options, start);
    kept(a, s);
    while (recv(s, &r, sizeof r, 0) != sizeof r) be_patient(a, options, start);
    if (r <= rank || r >= w->size)
      fail(a->context, PS_ERROR_RUN, "a caller in the store is no rank of this run");
    w->peers[r] = (peer){.in = s, .out = s};
  }
}

wire *socket_wire_open(arena *a, const meeting *m, const ps_launch_options *options, int folder) {
  static const wire_table table = {.start = start_transfer, .wait = wait_for_transfer, .abort = abort_wire};
  socket_wire *w = arena_alloc(a, 1, sizeof *w);
  *w = (socket_wire){.base = {.table = &table, .last_channel = INT32_MAX},
                     .peers = arena_alloc(a, (size_t)m->size, sizeof *w->peers),
                     .polled = arena_alloc(a, 2 * (size_t)m->size + 1, sizeof *w->polled),
                     .size = m->size,
                     .bell = kept(a, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
                     .lock = PTHREAD_MUTEX_INITIALIZER};
  condition_init(&w->changed);
  connect_peers(a, w, options, folder, m->rank);
  int error = pthread_create(&w->thread, NULL, move_bytes, w);
  if (error) fail(a->context, PS_ERROR_RUN, "cannot start a thread: %s", strerror(error));
  arena_defer(a, close_wire, w);
  return &w->base;
}
