#include "runtime/transport/collectives.h"

#include "runtime/transport/reduce.h"
#include "runtime/transport/waiting.h"

enum {
  SCRATCH_BYTES = 2 << 20, /* where the other ranks' terms of a reduction arrive, a piece at a time */
  LEAST_PIECE_BYTES = 4096,
  SMALL_BYTES = 64 << 10, /* up to this much from all ranks together, an all-reduce takes one round */
};

struct collective_workspace {
  wire *wire;
  transfer *transfers; /* two a rank */
  const void **terms;  /* one a rank */
  char *scratch;
  int64_t scratch_bytes;

  const collective_group *group;
  const operation *operation;
  int started;
  const transfer *failed;
};

/* In elements. */
typedef struct span {
  int64_t start, count;
} span;

collective_workspace *collective_workspace_new(arena *a, wire *w, int world_size) {
  collective_workspace *s = arena_alloc(a, 1, sizeof *s);
  s->wire = w;
  s->transfers = arena_alloc(a, 2 * (size_t)world_size, sizeof *s->transfers);
  for (int i = 0; w->table->prepare && i < 2 * world_size; i++) w->table->prepare(w, a, &s->transfers[i]);
  s->terms = arena_alloc(a, (size_t)world_size, sizeof *s->terms);
  s->scratch_bytes = (int64_t)world_size * LEAST_PIECE_BYTES;
  if (s->scratch_bytes < SCRATCH_BYTES) s->scratch_bytes = SCRATCH_BYTES;
  s->scratch = arena_resize(a, NULL, 0, (size_t)s->scratch_bytes);
  return s;
}

static char *element_at(const collective_workspace *s, const void *buffer, int64_t index) {
  return buffer ? (char *)buffer + index * dtype_size(s->operation->dtype) : NULL;
}

static void start(collective_workspace *s, bool receives, int peer, const void *buffer, span part) {
  if (s->failed) return;
  transfer *t = &s->transfers[s->started++];
  t->receives = receives;
  t->peer = s->group->members[peer];
  t->channel = s->group->channel;
  t->data = element_at(s, buffer, part.start);
  t->bytes = (size_t)(part.count * dtype_size(s->operation->dtype));
  s->wire->table->start(s->wire, t);
}

static void send_to(collective_workspace *s, int peer, const void *buffer, span part) {
  start(s, false, peer, buffer, part);
}

static void receive_from(collective_workspace *s, int peer, void *buffer, span part) {
  start(s, true, peer, buffer, part);
}

static void finish_round(collective_workspace *s) {
  for (int i = 0; i < s->started && !s->failed; i++) {
    request_state state = REQUEST_PENDING;
    while (state == REQUEST_PENDING) state = s->wire->table->wait(s->wire, &s->transfers[i], WAIT_SLICE);
    if (state == REQUEST_FAILED) s->failed = &s->transfers[i];
  }
  s->started = 0;
}

/* What a rank gets of `count` elements that are dealt out `each` at a time; with 0, all of them. */
static span share_of(int rank, int64_t count, int64_t each) {
  if (!each) return (span){0, count};
  int64_t start = rank * each < count ? rank * each : count;
  return (span){start, count - start < each ? count - start : each};
}

static span piece_of(span whole, int64_t done, int64_t piece) {
  if (done >= whole.count) return (span){whole.start, 0};
  return (span){whole.start + done, whole.count - done < piece ? whole.count - done : piece};
}

/* Reduces each rank's share of the input into that rank's `result`. The host cannot read device buffers, so
 * a rank sends its own term, and the result, to itself. */
static void reduce_shares(collective_workspace *s, int64_t count, int64_t each, void *result) {
  const operation *o = s->operation;
  int rank = s->group->rank, size = s->group->size;
  bool staged = s->wire->has_device_buffers;
  int64_t piece = s->scratch_bytes / size / dtype_size(o->dtype), longest = each ? each : count;
  /* The last piece is short, if need be empty, so that ranks whose counts differ find out. */
  for (int64_t done = 0; done <= longest && !s->failed; done += piece) {
    span own = piece_of(share_of(rank, count, each), done, piece);
    for (int peer = 0; peer < size; peer++) {
      bool travels = peer != rank || staged;
      s->terms[peer] = travels ? element_at(s, s->scratch, peer * piece) : element_at(s, o->input, own.start);
      if (travels) receive_from(s, peer, s->scratch, (span){peer * piece, own.count});
      if (travels) send_to(s, peer, o->input, piece_of(share_of(peer, count, each), done, piece));
    }
    finish_round(s);
    if (s->failed || !own.count) continue;
    reduce_buffers(staged ? s->scratch : element_at(s, result, done), s->terms, size, own.count, o->dtype,
                   o->reduction);
    if (!staged) continue;
    send_to(s, rank, s->scratch, (span){0, own.count});
    receive_from(s, rank, result, (span){done, own.count});
    finish_round(s);
  }
}

static void gather_shares(collective_workspace *s, int64_t count, int64_t each, const void *own) {
  const collective_group *g = s->group;
  void *output = s->operation->output;
  span own_share = share_of(g->rank, count, each);
  bool in_place = own == element_at(s, output, own_share.start);
  for (int peer = 0; peer < g->size; peer++)
    if (peer != g->rank || !in_place) receive_from(s, peer, output, share_of(peer, count, each));
  for (int peer = 0; peer < g->size; peer++)
    if (peer != g->rank || !in_place) send_to(s, peer, own, (span){0, own_share.count});
  finish_round(s);
}

static void all_reduce(collective_workspace *s) {
  const operation *o = s->operation;
  int size = s->group->size;
  bool is_small = o->count * dtype_size(o->dtype) <= SMALL_BYTES / size;
  int64_t each = is_small ? 0 : (o->count + size - 1) / size;
  void *own = element_at(s, o->output, share_of(s->group->rank, o->count, each).start);
  reduce_shares(s, o->count, each, own);
  if (!is_small) gather_shares(s, o->count, each, own);
}

/* A binomial tree: in each round, those that have the data pass it on. */
static void broadcast(collective_workspace *s) {
  const operation *o = s->operation;
  int size = s->group->size, place = (s->group->rank - o->peer + size) % size;
  for (int have = 1; have < size; have *= 2) {
    if (place < have && place + have < size)
      send_to(s, (place + have + o->peer) % size, o->output, (span){0, o->count});
    if (place >= have && place < 2 * have)
      receive_from(s, (place - have + o->peer) % size, o->output, (span){0, o->count});
    finish_round(s);
  }
}

static void all_to_all(collective_workspace *s) {
  const operation *o = s->operation;
  span in = {0}, out = {0};
  for (int peer = 0; peer < s->group->size; peer++) {
    in = (span){in.start + in.count, o->input_counts ? o->input_counts[peer] : o->count};
    out = (span){out.start + out.count, o->output_counts ? o->output_counts[peer] : o->count};
    receive_from(s, peer, o->output, out);
    send_to(s, peer, o->input, in);
  }
  finish_round(s);
}

/* After round k, a rank has heard, at some remove, from the 2^k before it. */
static void barrier(collective_workspace *s) {
  int rank = s->group->rank, size = s->group->size;
  for (int distance = 1; distance < size; distance *= 2) {
    receive_from(s, (rank - distance + size) % size, NULL, (span){0});
    send_to(s, (rank + distance) % size, NULL, (span){0});
    finish_round(s);
  }
}

const transfer *collective_run(collective_workspace *s, const collective_group *group, const operation *o) {
  s->group = group;
  s->operation = o;
  switch (o->kind) {
    case OPERATION_ALL_REDUCE: all_reduce(s); break;
    case OPERATION_BROADCAST: broadcast(s); break;
    case OPERATION_ALL_GATHER: gather_shares(s, o->count * group->size, o->count, o->input); break;
    case OPERATION_REDUCE_SCATTER: reduce_shares(s, o->count * group->size, o->count, o->output); break;
    case OPERATION_ALL_TO_ALL: all_to_all(s); break;
    default: barrier(s);
  }
  return s->failed;
}
