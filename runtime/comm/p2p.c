#include "runtime/comm/p2p.h"

#include <string.h>

typedef struct held_buffer {
  const ps_p2p *owner;
  void *memory;
} held_buffer;

typedef struct received_message {
  ps_p2p_message message;
  arena *arena;
} received_message;

static void release_buffer(void *argument) {
  const held_buffer *held = argument;
  if (held->memory) held->owner->options.release(held->owner->options.user, held->memory);
}

void *p2p_buffer(const ps_p2p *p, arena *a, size_t bytes) {
  if (!bytes) return NULL;
  if (!p->options.allocate) return arena_resize(a, NULL, 0, bytes);
  held_buffer *held = arena_copy(a, &(held_buffer){.owner = p}, 1, sizeof *held);
  arena_defer(a, release_buffer, held);
  held->memory = p->options.allocate(p->options.user, bytes);
  if (!held->memory)
    fail(a->context, PS_ERROR_MEMORY, "out of memory: could not allocate %zu bytes for a message", bytes);
  return held->memory;
}

static void append(arena *a, p2p_transfers *list, operation o) {
  if (list->count == list->capacity) {
    int capacity = 2 * list->capacity + 4;
    list->items =
        arena_resize(a, list->items, (size_t)list->capacity * sizeof o, (size_t)capacity * sizeof o);
    list->capacity = capacity;
  }
  list->items[list->count++] = o;
}

static bool is_send(p2p_side side) { return side == SEND_FORWARD || side == SEND_BACKWARD; }

void p2p_add(ps_p2p *p, p2p_side side, void *buffer, int64_t count, dtype element) {
  append(p->arena, &p->sides[side],
         (operation){.kind = is_send(side) ? OPERATION_SEND : OPERATION_RECV,
                     .dtype = element,
                     .peer = p->peers[side],
                     .input = is_send(side) ? buffer : NULL,
                     .output = is_send(side) ? NULL : buffer,
                     .count = count});
}

static void run_together(ps_group *group, const operation *operations, int count, const char *what,
                         bool blocks) {
  if (blocks)
    group_run(group, operations, count, what);
  else
    task_finish(group_post(group, operations, count, what));
}

/* One at a time, even stages send and then receive, and odd ones the other way round. On a ring of odd length
 * two even stages meet, but the one that sends to an odd stage goes ahead, and frees the other. */
void p2p_run(ps_p2p *p, const char *what, bool blocks) {
  bool singly = p->options.ordered && p->stages->size > 1;
  p->batch.count = 0;
  for (int turn = 0; turn < SIDE_COUNT; turn++) {
    p2p_transfers *side = &p->sides[turn ^ (p->stages->rank % 2)];
    for (int i = 0; i < side->count; i++) append(p->arena, &p->batch, side->items[i]);
    side->count = 0;
  }
  int each = singly ? 1 : p->batch.count;
  for (int i = 0; i < p->batch.count; i += each)
    run_together(p->stages, p->batch.items + i, each, what, blocks);
}

/* What one side moves of a tensor: its buffer, and how many elements. None, where it takes no part. */
static int64_t payload(const ps_p2p *p, p2p_side side, const ps_p2p_tensor *tensor, char **buffer) {
  bool is_forward = side == SEND_FORWARD || side == RECV_FORWARD;
  *buffer = is_forward ? tensor->data : tensor->gradient;
  if (!is_forward && (tensor->stop_gradient || !dtype_is_float((dtype)tensor->dtype))) return 0;
  return p2p_element_count(p->arena->context, tensor);
}

static int parts_of(const ps_p2p *p, int64_t count) {
  const ps_group *holders = p->options.tensor_group;
  return holders && count % holders->size == 0 ? holders->size : 1;
}

static char *own_part(const ps_p2p *p, char *buffer, int64_t count, dtype element) {
  int parts = parts_of(p, count);
  return parts == 1 ? buffer : buffer + count / parts * p->options.tensor_group->rank * dtype_size(element);
}

static void check_side(const ps_p2p *p, arena *scratch, p2p_side side, const ps_p2p_message *message) {
  p2p_check_message(p->arena->context, message);
  if (side != SEND_FORWARD) p2p_check_gradients(p, scratch, side, message);
  for (int i = 0; i < message->count; i++) {
    char *buffer;
    if (payload(p, side, &message->tensors[i], &buffer) && !buffer)
      fail(p->arena->context, PS_ERROR_USAGE, "tensor %d of the message has no %s", i,
           side == SEND_FORWARD ? "data" : "gradient buffer; give it one, or set stop_gradient");
  }
}

static void add_side(ps_p2p *p, p2p_side side, const ps_p2p_message *message) {
  for (int i = 0; message && i < message->count; i++) {
    char *buffer;
    int64_t count = payload(p, side, &message->tensors[i], &buffer);
    dtype element = (dtype)message->tensors[i].dtype;
    if (count) p2p_add(p, side, own_part(p, buffer, count, element), count / parts_of(p, count), element);
  }
}

static void gather_parts(ps_p2p *p, p2p_side side, const ps_p2p_message *message) {
  for (int i = 0; message && i < message->count; i++) {
    char *buffer;
    int64_t count = payload(p, side, &message->tensors[i], &buffer);
    if (!count || parts_of(p, count) == 1) continue;
    dtype element = (dtype)message->tensors[i].dtype;
    const operation gather = {.kind = OPERATION_ALL_GATHER,
                              .dtype = element,
                              .input = own_part(p, buffer, count, element),
                              .output = buffer,
                              .count = count / parts_of(p, count)};
    run_together(p->options.tensor_group, &gather, 1, "the other parts of a tensor", false);
  }
}

static ps_p2p_message *make_input(ps_p2p *p) {
  arena *a = arena_new(p->arena);
  received_message *made = arena_alloc(a, 1, sizeof *made);
  int count = p->received.count;
  *made = (received_message){{arena_alloc(a, (size_t)count, sizeof(ps_p2p_tensor)), count}, a};
  for (int i = 0; i < count; i++) {
    const tensor_shape *shape = &p->received.tensors[i];
    ps_p2p_tensor *t = &made->message.tensors[i];
    *t = (ps_p2p_tensor){
        .dtype = (ps_dtype)shape->dtype, .stop_gradient = shape->stop_gradient, .rank = (int)shape->rank};
    memcpy(t->dims, shape->dims, sizeof t->dims);
    int64_t elements = p2p_element_count(a->context, t);
    t->data = p2p_buffer(p, a, (size_t)(elements * dtype_size((dtype)t->dtype)));
  }
  return &made->message;
}

typedef struct call_sides {
  const ps_p2p_message *of[SIDE_COUNT]; /* that of RECV_FORWARD is made by the call */
  ps_p2p_message **input;
} call_sides;

static void communicate(ps_p2p *p, arena *scratch, call_sides sides, const char *subject) {
  if (sides.input) *sides.input = NULL;
  bool receives = sides.input && p->peers[RECV_FORWARD] != NO_RANK;
  for (p2p_side side = 0; side < SIDE_COUNT; side++) {
    p->sides[side].count = 0;
    if (p->peers[side] == NO_RANK) sides.of[side] = NULL;
    if (sides.of[side]) check_side(p, scratch, side, sides.of[side]);
  }
  if (p->stages->size == 1 &&
      (!sides.of[SEND_FORWARD] == receives || !sides.of[SEND_BACKWARD] != !sides.of[RECV_BACKWARD]))
    fail(scratch->context, PS_ERROR_USAGE, "on a ring of one stage, a call must receive what it sends");
  p2p_handshake(p, scratch, sides.of[SEND_FORWARD], receives);
  p2p_agree_on_gradients(p, scratch, sides.of[SEND_BACKWARD], sides.of[RECV_BACKWARD]);
  ps_p2p_message *input = receives ? make_input(p) : NULL;
  sides.of[RECV_FORWARD] = input;
  for (p2p_side side = 0; side < SIDE_COUNT; side++) add_side(p, side, sides.of[side]);
  p2p_run(p, subject, false);
  gather_parts(p, RECV_FORWARD, input);
  gather_parts(p, RECV_BACKWARD, sides.of[RECV_BACKWARD]);
  if (sides.input) *sides.input = input;
  if (!p->options.synchronize) return;
  group_drain(p->stages);
  if (!p->options.synchronize(p->options.user))
    fail(scratch->context, PS_ERROR_RUN, "the device failed after moving %s", subject);
}

static ps_status call(ps_p2p *p, p2p_call which, call_sides sides) {
  ps_p2p_timer *timer = &p->timers[which];
  double start = monotonic_seconds();
  trap t;
  if (TRAP(p->arena->context, &t)) communicate(p, &t.scratch, sides, p->subjects[which]);
  timer->calls++;
  timer->seconds += monotonic_seconds() - start;
  return trap_close(&t);
}

ps_status ps_p2p_recv_forward(ps_p2p *p2p, ps_p2p_message **input) {
  return call(p2p, CALL_RECV_FORWARD, (call_sides){.input = input});
}

ps_status ps_p2p_recv_backward(ps_p2p *p2p, const ps_p2p_message *earlier_output) {
  return call(p2p, CALL_RECV_BACKWARD, (call_sides){.of[RECV_BACKWARD] = earlier_output});
}

ps_status ps_p2p_send_forward(ps_p2p *p2p, const ps_p2p_message *output) {
  return call(p2p, CALL_SEND_FORWARD, (call_sides){.of[SEND_FORWARD] = output});
}

ps_status ps_p2p_send_backward(ps_p2p *p2p, const ps_p2p_message *earlier_input) {
  return call(p2p, CALL_SEND_BACKWARD, (call_sides){.of[SEND_BACKWARD] = earlier_input});
}

ps_status ps_p2p_send_forward_recv_backward(ps_p2p *p2p, const ps_p2p_message *output,
                                            const ps_p2p_message *earlier_output) {
  return call(p2p, CALL_SEND_FORWARD_RECV_BACKWARD, (call_sides){.of = {output, NULL, NULL, earlier_output}});
}

ps_status ps_p2p_send_backward_recv_forward(ps_p2p *p2p, const ps_p2p_message *earlier_input,
                                            ps_p2p_message **input) {
  return call(p2p, CALL_SEND_BACKWARD_RECV_FORWARD,
              (call_sides){.of[SEND_BACKWARD] = earlier_input, .input = input});
}

ps_status ps_p2p_send_forward_recv_forward(ps_p2p *p2p, const ps_p2p_message *output,
                                           ps_p2p_message **input) {
  return call(p2p, CALL_SEND_FORWARD_RECV_FORWARD, (call_sides){.of[SEND_FORWARD] = output, .input = input});
}

ps_status ps_p2p_send_backward_recv_backward(ps_p2p *p2p, const ps_p2p_message *earlier_input,
                                             const ps_p2p_message *earlier_output) {
  return call(p2p, CALL_SEND_BACKWARD_RECV_BACKWARD,
              (call_sides){.of = {NULL, NULL, earlier_input, earlier_output}});
}

ps_status ps_p2p_send_forward_backward_recv_forward_backward(ps_p2p *p2p, const ps_p2p_message *output,
                                                             const ps_p2p_message *earlier_input,
                                                             ps_p2p_message **input,
                                                             const ps_p2p_message *earlier_output) {
  return call(p2p, CALL_ALL_FOUR, (call_sides){{output, NULL, earlier_input, earlier_output}, input});
}

static ps_p2p *create(arena *scratch, ps_group *stages, const ps_p2p_options *given) {
  static const char *const names[P2P_CALL_COUNT] = {"recv_forward",
                                                    "recv_backward",
                                                    "send_forward",
                                                    "send_backward",
                                                    "send_forward_recv_backward",
                                                    "send_backward_recv_forward",
                                                    "send_forward_recv_forward",
                                                    "send_backward_recv_backward",
                                                    "send_forward_backward_recv_forward_backward"};
  arena *a = arena_new(scratch);
  ps_p2p *p = arena_copy(a, &(ps_p2p){.arena = a, .stages = stages}, 1, sizeof *p);
  const ps_p2p_options *o = &p->options;
  read_options(a->context, &p->options, sizeof p->options, given);
  if (!o->allocate != !o->release || (o->copy && !o->allocate))
    fail(a->context, PS_ERROR_USAGE, "set `allocate` and `release` together, and `copy` only with them");
  int stage = stages->rank, size = stages->size;
  p->peers[SEND_FORWARD] = p->peers[RECV_BACKWARD] =
      stage + 1 < size || o->wraps ? (stage + 1) % size : NO_RANK;
  p->peers[RECV_FORWARD] = p->peers[SEND_BACKWARD] =
      stage > 0 || o->wraps ? (stage + size - 1) % size : NO_RANK;
  for (int i = 0; i < P2P_CALL_COUNT; i++) {
    p->timers[i].name = names[i];
    p->subjects[i] = arena_format(a, "the tensors of %s", names[i]);
  }
  arena_detach(a);
  return p;
}

ps_status ps_p2p_create(ps_group *stages, const ps_p2p_options *options, ps_p2p **p2p) {
  *p2p = NULL;
  trap t;
  if (TRAP(stages->member->context, &t)) *p2p = create(&t.scratch, stages, options);
  return trap_close(&t);
}

void ps_p2p_destroy(ps_p2p *p2p) {
  if (p2p) arena_free(p2p->arena);
}

void ps_p2p_free(ps_p2p_message *input) {
  if (input) arena_free(((received_message *)input)->arena);
}

const ps_p2p_timer *ps_p2p_timers(const ps_p2p *p2p, int *count) {
  *count = P2P_CALL_COUNT;
  return p2p->timers;
}
