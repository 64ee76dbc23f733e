#include "tests/stand_in/fabric.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/transport/reduce.h"
#include "tests/stand_in/memory.h"

enum { MAX_MEMBERS = 16, CHUNK_BYTES = 1 << 20 };

/* What two sides must agree on. */
typedef struct label {
  int64_t collective, dtype, reduction, root, bytes;
} label;

typedef struct mailbox {
  atomic_bool full, sender_connected[2], receiver_connected[2]; /* for messages, and for collectives */
  label label;
  char chunk[CHUNK_BYTES];
} mailbox;

typedef struct board {
  atomic_int joined;
  uint64_t places[MAX_MEMBERS];
  mailbox boxes[]; /* [from * size + to] */
} board;

struct member {
  board *board;
  size_t bytes;
  int size, rank;
  char name[FABRIC_NAME_BYTES];
  atomic_bool aborted;
  mark latest;
};

void fabric_create(char name[FABRIC_NAME_BYTES]) {
  snprintf(name, FABRIC_NAME_BYTES, "/tmp/pipesplit-stand-in-XXXXXX");
  int file = mkstemp(name);
  if (file < 0) violation("cannot create %s", name);
  close(file);
}

member *fabric_join(const char *name, int size, int rank, uint64_t place) {
  if (size < 1 || size > MAX_MEMBERS || rank < 0 || rank >= size) violation("no rank %d of %d", rank, size);
  if (strncmp(name, "/tmp/pipesplit-stand-in-", 24) != 0)
    violation("rank %d was not given the root's id", rank);
  member *m = zeroed(sizeof *m);
  *m = (member){.bytes = sizeof(board) + sizeof(mailbox) * size * size, .size = size, .rank = rank};
  snprintf(m->name, sizeof m->name, "%s", name);
  /* The file is gone if the others have given up already; this rank then waits alone. */
  int file = open(name, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  if (file < 0 || ftruncate(file, (off_t)m->bytes) != 0) violation("cannot open %s", name);
  m->board = mmap(NULL, m->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (m->board == MAP_FAILED) violation("cannot map %s", name);
  close(file);
  m->board->places[rank] = place;
  if (++m->board->joined == size) unlink(name);
  return m;
}

bool fabric_is_complete(member *m) { return m->board->joined == m->size; }
int fabric_size(const member *m) { return m->size; }
void fabric_abort(member *m) { m->aborted = true; }
bool fabric_is_busy(member *m) { return !mark_reached(m->latest); }

bool fabric_shares_a_place(const member *m) {
  for (int i = 0; i < m->size; i++)
    for (int j = 0; j < i; j++)
      if (m->board->places[i] == m->board->places[j]) return true;
  return false;
}

void fabric_leave(member *m) {
  mark_wait(m->latest);
  if (!fabric_is_complete(m)) unlink(m->name);
  munmap(m->board, m->bytes);
  free(m);
}

typedef struct transfer {
  bool receives, begun, finished;
  mailbox *box;
  int peer;
  char *data;
  int64_t moved;
  label label;
} transfer;

/* It gathers each rank's part, and writes its output last, so that it can work in place. */
typedef struct collective {
  operation operation;
  char *parts, *output;
  struct collective *next;
} collective;

struct exchange {
  work base;
  member *member;
  transfer *transfers;
  int count;
  struct collective *collectives, **end;
};

static atomic_int waiting_receives;

void require_no_waiting_receive(const char *doing) {
  if (waiting_receives) violation("%s while a receive is waiting", doing);
}

/* The byte that connects two ranks does not count: both ends send it at once. */
static bool awaits_a_message(const exchange *x) {
  for (const transfer *t = x->transfers; !x->collectives && t < x->transfers + x->count; t++)
    if (t->receives && t->label.bytes > 1) return true;
  return false;
}

exchange *exchange_new(member *m) {
  exchange *x = zeroed(sizeof *x);
  x->member = m;
  x->end = &x->collectives;
  return x;
}

static void add_transfer(exchange *x, bool receives, int peer, char *data, label agreed) {
  const member *m = x->member;
  if (peer < 0 || peer >= m->size) violation("there is no peer %d among %d ranks", peer, m->size);
  x->transfers =
      realloc(x->transfers, (x->count + 1) * sizeof *x->transfers); /* NOLINT: failure ends the process */
  if (!x->transfers) violation("out of memory");
  mailbox *box = &m->board->boxes[receives ? peer * m->size + m->rank : m->rank * m->size + peer];
  x->transfers[x->count++] =
      (transfer){.receives = receives, .box = box, .peer = peer, .data = data, .label = agreed};
}

static char *bytes_at(const void *address, int64_t bytes) {
  return bytes ? device_bytes(address, (size_t)bytes, "a message or collective") : NULL;
}

/* Every rank gives every other its part, even where the real collective would need less, so none can run
 * ahead. */
static void add_collective(exchange *x, const operation *o, int64_t bytes) {
  int size = x->member->size;
  if (x->count && !x->collectives) violation("a collective in a group of messages is not modelled");
  collective *c = *x->end = zeroed(sizeof *c);
  x->end = &c->next;
  bool scatters = o->kind == OPERATION_REDUCE_SCATTER;
  char *input = bytes_at(o->input, scatters ? size * bytes : bytes);
  c->operation = *o;
  c->output = bytes_at(o->output, o->kind == OPERATION_ALL_GATHER ? size * bytes : bytes);
  c->parts = zeroed((size_t)(size * bytes));
  label agreed = {o->kind, o->dtype, o->reduction, o->peer, bytes};
  for (int peer = 0; peer < size; peer++) {
    add_transfer(x, false, peer, scatters ? input + peer * bytes : input, agreed);
    add_transfer(x, true, peer, c->parts + peer * bytes, agreed);
  }
}

void exchange_add(exchange *x, const operation *o) {
  int64_t bytes = o->count * dtype_size(o->dtype);
  bool receives = o->kind == OPERATION_RECV;
  if (receives || o->kind == OPERATION_SEND)
    add_transfer(x, receives, o->peer, bytes_at(receives ? o->output : o->input, bytes),
                 (label){.dtype = o->dtype, .bytes = bytes});
  else
    add_collective(x, o, bytes);
}

bool exchange_connect(exchange *x) {
  bool connected = true;
  int use = x->collectives != NULL;
  for (transfer *t = x->transfers; t < x->transfers + x->count; t++)
    (t->receives ? t->box->receiver_connected : t->box->sender_connected)[use] = true;
  for (transfer *t = x->transfers; t < x->transfers + x->count; t++)
    connected = connected && t->box->sender_connected[use] && t->box->receiver_connected[use];
  return connected;
}

static void check_label(const exchange *x, const transfer *t) {
  const label *sent = &t->box->label;
  if (memcmp(sent, &t->label, sizeof *sent) != 0)
    violation("ranks %d and %d disagree: operation %" PRId64 " on %" PRId64
              " bytes of %s met operation %" PRId64 " on %" PRId64 " bytes of %s",
              t->peer, x->member->rank, sent->collective, sent->bytes, dtype_name((dtype)sent->dtype),
              t->label.collective, t->label.bytes, dtype_name((dtype)t->label.dtype));
}

/* A send is finished only once the mailbox is empty again. */
static bool advance_transfer(const exchange *x, transfer *t) {
  if (t->box->full != t->receives) return false;
  int64_t left = t->label.bytes - t->moved, length = left < CHUNK_BYTES ? left : CHUNK_BYTES;
  if (t->receives) {
    check_label(x, t);
    if (length) memcpy(t->data + t->moved, t->box->chunk, (size_t)length);
    t->finished = length == left;
    t->box->full = false;
  } else if (t->begun && left == 0) {
    t->finished = true;
  } else {
    if (length) memcpy(t->box->chunk, t->data + t->moved, (size_t)length);
    t->box->label = t->label;
    t->box->full = t->begun = true;
  }
  t->moved += length;
  return true;
}

static bool has_its_turn(const exchange *x, const transfer *t) {
  for (const transfer *earlier = x->transfers; earlier < t; earlier++)
    if (!earlier->finished && earlier->box == t->box && earlier->receives == t->receives) return false;
  return true;
}

/* As round a ring, each part of a buffer is summed from another rank on; and so is each buffer of a group. */
static void reduce_round_a_ring(int size, const collective *c, int turn) {
  const operation *o = &c->operation;
  int64_t width = dtype_size(o->dtype);
  for (int part = 0; part < size; part++) {
    int64_t start = o->count * part / size, end = o->count * (part + 1) / size;
    const void *sources[MAX_MEMBERS];
    for (int i = 0; i < size; i++)
      sources[i] = c->parts + ((turn + part + i) % size * o->count + start) * width;
    reduce_buffers(c->output + start * width, sources, size, end - start, o->dtype, o->reduction);
  }
}

static void finish_collective(int size, const collective *c, int turn) {
  const operation *o = &c->operation;
  size_t bytes = (size_t)o->count * dtype_size(o->dtype);
  if (o->kind == OPERATION_ALL_GATHER)
    memcpy(c->output, c->parts, bytes * size);
  else if (o->kind == OPERATION_BROADCAST)
    memcpy(c->output, c->parts + o->peer * bytes, bytes);
  else
    reduce_round_a_ring(size, c, turn);
}

static void release(work *self) {
  exchange *x = (exchange *)self;
  if (self->advance) waiting_receives -= awaits_a_message(x);
  free(x->transfers);
  for (collective *c = x->collectives, *next; c; c = next) {
    next = c->next;
    free(c->parts);
    free(c);
  }
}

static progress advance_exchange(work *self) {
  exchange *x = (exchange *)self;
  bool moved = false, finished = true, aborted = x->member->aborted;
  for (transfer *t = x->transfers; t < x->transfers + x->count && !aborted; t++) {
    if (!t->finished && has_its_turn(x, t)) moved |= advance_transfer(x, t);
    finished &= t->finished;
  }
  if (!finished) return moved ? PROGRESS_SOME : PROGRESS_NONE;
  int turn = 0;
  for (const collective *c = x->collectives; c && !aborted; c = c->next)
    if (c->output) finish_collective(x->member->size, c, turn++);
  return PROGRESS_DONE;
}

void exchange_submit(exchange *x, stream *s) {
  member *m = x->member;
  if (m->latest.stream != s && fabric_is_busy(m))
    violation("one communicator was used on two streams at once");
  x->base = (work){.advance = advance_exchange, .release = release};
  waiting_receives += awaits_a_message(x);
  m->latest = stream_add_for_peers(s, &x->base);
}

void exchange_discard(exchange *x) {
  release(&x->base);
  free(x);
}
