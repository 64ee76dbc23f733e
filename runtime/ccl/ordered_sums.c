#include "runtime/ccl/ordered_sums.h"

#include "runtime/ccl/sum_in_order.h"
#include "runtime/cuda/gpu.h"

/* A step's sums take one round, as a rule; other groups are seldom used for large ones. */
enum { STEP_ROOM = 64 << 20, OTHER_ROOM = 2 << 20, LINE_BYTES = 16, MOST_BLOCKS = 128 };

/* A round takes as many pieces of shares as fit in the room. */
struct ordered_sums {
  ps_context *context;
  communicator *communicator;
  char *room;
  int64_t room_each, used_each; /* for one rank's terms */
  sum_in_order_settings round;
  operation *terms, *results; /* the round's messages */
  int term_count, result_count;
};

ordered_sums *ordered_sums_new(arena *a, communicator *c, traffic use) {
  ordered_sums *s = arena_alloc(a, 1, sizeof *s);
  int64_t lines = (use == TRAFFIC_ANY ? OTHER_ROOM : STEP_ROOM) / LINE_BYTES / c->size;
  *s = (ordered_sums){.context = a->context,
                      .communicator = c,
                      .room_each = (lines + 1) * LINE_BYTES,
                      .round = {.rank = c->rank, .size = c->size},
                      .terms = arena_alloc(a, (size_t)c->size * 2 * MOST_PIECES, sizeof *s->terms),
                      .results = arena_alloc(a, (size_t)c->size * 2 * MOST_PIECES, sizeof *s->results)};
  s->room = allocate_on_gpu(a, (size_t)(s->room_each * c->size));
  load_kernel(a->context, (const void *)sum_in_order_kernel);
  return s;
}

bool are_float_sums(const operation *operations, int count) {
  for (const operation *o = operations; o < operations + count; o++)
    if ((o->kind != OPERATION_ALL_REDUCE && o->kind != OPERATION_REDUCE_SCATTER) || o->reduction != PS_SUM ||
        (o->dtype != DTYPE_F32 && o->dtype != DTYPE_BF16 && o->dtype != DTYPE_F64))
      return false;
  return true;
}

static int64_t least_of(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t rounded_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

/* In elements. The last ranks' shares of an all-reduce may be shorter, or empty. */
static int64_t longest_share(const operation *o, int size) {
  return o->kind == OPERATION_REDUCE_SCATTER ? o->count : rounded_up(o->count, (int64_t)size * PACK) / size;
}

/* Adds the elements from `done` of each rank's share, up to `length` of them. */
static void add_piece(ordered_sums *s, const operation *o, int64_t done, int64_t length) {
  int rank = s->round.rank, size = s->round.size;
  bool scatters = o->kind == OPERATION_REDUCE_SCATTER;
  int64_t each = longest_share(o, size), all = scatters ? each * size : o->count,
          width = dtype_size(o->dtype);
  int64_t own_start = least_of(rank * each + done, all);
  summed_piece *p = &s->round.pieces[s->round.piece_count++];
  *p = (summed_piece){.own = (char *)o->input + own_start * width,
                      .result = (char *)o->output + (scatters ? done : own_start) * width,
                      .count = least_of(length, all - own_start),
                      .place = s->used_each,
                      .stride = s->room_each,
                      .element = o->dtype};
  s->used_each += rounded_up(length * width, LINE_BYTES);
  for (int peer = 0; peer < size; peer++) {
    if (peer == rank) continue;
    int64_t start = least_of(peer * each + done, all), count = least_of(length, all - start);
    s->terms[s->term_count++] = (operation){OPERATION_SEND, o->dtype, .peer = peer,
                                            .input = (const char *)o->input + start * width, .count = count};
    s->terms[s->term_count++] =
        (operation){OPERATION_RECV, o->dtype, .peer = peer, .output = s->room + p->place + peer * p->stride,
                    .count = p->count};
    if (scatters) continue;
    s->results[s->result_count++] =
        (operation){OPERATION_SEND, o->dtype, .peer = peer, .input = p->result, .count = p->count};
    s->results[s->result_count++] = (operation){OPERATION_RECV, o->dtype, .peer = peer,
                                                .output = (char *)o->output + start * width, .count = count};
  }
}

static void issue_round(ordered_sums *s, message_issuer *issue, void *stream) {
  if (!s->round.piece_count) return;
  issue(s->communicator, s->terms, s->term_count, stream);
  void *arguments[] = {&(kernel_buffers){.workspace = s->room}, &s->round};
  unsigned blocks = (unsigned)least_of(s->used_each / LINE_BYTES / BLOCK + 1, MOST_BLOCKS);
  need_cuda(s->context,
            cudaLaunchKernel((const void *)sum_in_order_kernel, (dim3){blocks, 1, 1}, (dim3){BLOCK, 1, 1},
                             arguments, 0, stream),
            "launch a sum");
  if (s->result_count) issue(s->communicator, s->results, s->result_count, stream);
  s->round.piece_count = s->term_count = s->result_count = 0;
  s->used_each = 0;
}

void issue_ordered_sums(ordered_sums *s, const operation *operations, int count, message_issuer *issue,
                        void *stream) {
  for (const operation *o = operations; o < operations + count; o++)
    for (int64_t done = 0, each = longest_share(o, s->round.size); done < each;) {
      int64_t length = least_of(each - done, (s->room_each - s->used_each) / dtype_size(o->dtype));
      add_piece(s, o, done, length);
      done += length;
      if (s->used_each == s->room_each || s->round.piece_count == MOST_PIECES) issue_round(s, issue, stream);
    }
  issue_round(s, issue, stream);
}
