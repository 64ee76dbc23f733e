/* The handshake: the number of tensors in a message, then each one's shape. */
#include <inttypes.h>
#include <string.h>

#include "runtime/comm/p2p.h"

_Static_assert((int)PS_P2P_MAX_AXES == (int)MAX_RANK, "a message's tensors are the IR's");

static type type_of(const tensor_shape *shape) {
  type t = {.dtype = (dtype)shape->dtype, .rank = (int)shape->rank};
  memcpy(t.dims, shape->dims, sizeof t.dims);
  return t;
}

static tensor_shape shape_of(const ps_p2p_tensor *tensor) {
  tensor_shape shape = {tensor->dtype, tensor->stop_gradient, tensor->rank, {0}};
  memcpy(shape.dims, tensor->dims, (size_t)tensor->rank * sizeof *shape.dims);
  return shape;
}

int64_t p2p_element_count(ps_context *context, const ps_p2p_tensor *tensor) {
  if ((unsigned)tensor->dtype >= DTYPE_OTHER || tensor->rank < 0 || tensor->rank > PS_P2P_MAX_AXES)
    fail(context, PS_ERROR_USAGE, "a tensor needs a known element type, and from 0 to %d axes",
         PS_P2P_MAX_AXES);
  for (int i = 0; i < tensor->rank; i++)
    if (tensor->dims[i] < 0)
      fail(context, PS_ERROR_USAGE, "a tensor's axis cannot have %" PRId64 " elements", tensor->dims[i]);
  tensor_shape shape = shape_of(tensor);
  type t = type_of(&shape);
  if (type_bytes(&t) < 0) fail(context, PS_ERROR_USAGE, "a tensor is too large to send");
  return type_count(&t);
}

void p2p_check_message(ps_context *context, const ps_p2p_message *message) {
  if (message->count < 0 || message->count > PS_P2P_MAX_TENSORS || (message->count && !message->tensors))
    fail(context, PS_ERROR_USAGE, "a message must hold from 0 to %d tensors", PS_P2P_MAX_TENSORS);
  for (int i = 0; i < message->count; i++) p2p_element_count(context, &message->tensors[i]);
}

static const char *describe_shape(arena *a, const tensor_shape *shape) {
  type t = type_of(shape);
  return arena_format(a, "%s%s", describe_type(a, &t), shape->stop_gradient ? " with stop_gradient" : "");
}

static void check_against_cache(arena *a, const message_shape *cached, const ps_p2p_message *output,
                                const char *which, const char *remedy) {
  if (output->count != cached->count)
    fail(a->context, PS_ERROR_USAGE, "this message has %d tensors, but the %s had %d; %s", output->count,
         which, cached->count, remedy);
  for (int i = 0; i < output->count; i++) {
    tensor_shape shape = shape_of(&output->tensors[i]);
    if (memcmp(&shape, &cached->tensors[i], sizeof shape) != 0)
      fail(a->context, PS_ERROR_USAGE, "tensor %d of this message is %s, but in the %s it was %s; %s", i,
           describe_shape(a, &shape), which, describe_shape(a, &cached->tensors[i]), remedy);
  }
}

static tensor_shape *shapes_of(arena *a, const ps_p2p_message *message) {
  tensor_shape *shapes = arena_alloc(a, (size_t)message->count, sizeof *shapes);
  for (int i = 0; i < message->count; i++) shapes[i] = shape_of(&message->tensors[i]);
  return shapes;
}

static uint64_t digest_of(const tensor_shape *shapes, int count) {
  return name_hash((const char *)shapes, (size_t)count * sizeof *shapes);
}

static const char *key_of(arena *a, const tensor_shape *shapes, int count) {
  return arena_format(a, "%" PRIx64, digest_of(shapes, count));
}

static void remember(ps_p2p *p, arena *scratch, message_shape *shape) {
  const char *key = key_of(scratch, shape->tensors, shape->count);
  shape->seen.arena = p->arena;
  if (name_map_get(&shape->seen, key) < 0) name_map_add(&shape->seen, arena_format(p->arena, "%s", key), 0);
  shape->is_known = !p->options.dynamic_shape;
}

/* A message of no shape that has passed differs from the latest, and that says how. */
void p2p_check_gradients(const ps_p2p *p, arena *scratch, p2p_side side, const ps_p2p_message *earlier) {
  const message_shape *passed = side == SEND_BACKWARD ? &p->received : &p->sent;
  const char *key = key_of(scratch, shapes_of(scratch, earlier), earlier->count);
  if (passed->seen.count && name_map_get(&passed->seen, key) < 0)
    check_against_cache(scratch, passed, earlier, passed->seen.count > 1 ? "latest" : "first",
                        "a gradient has the shape and type of its tensor");
}

static void resize(arena *a, message_shape *shape, int count) {
  if (count > shape->capacity) {
    shape->tensors = arena_alloc(a, 2 * (size_t)count, sizeof *shape->tensors);
    shape->capacity = 2 * count;
  }
  shape->count = count;
}

static void copy(const ps_p2p *p, void *to, const void *from, size_t bytes) {
  if (to != from && bytes && !p->options.copy(p->options.user, to, from, bytes))
    member_fail(p->stages->member, PS_ERROR_RUN, "cannot copy a message's shapes to or from the device");
}

/* Sends `out` on the side `sends` and receives `in` from the other neighbour, both in host memory. Either may
 * have no bytes. */
static void exchange(ps_p2p *p, arena *scratch, p2p_side sends, void *out, size_t out_bytes, void *in,
                     size_t in_bytes) {
  void *leaving = p->options.copy ? p2p_buffer(p, scratch, out_bytes) : out;
  void *arriving = p->options.copy ? p2p_buffer(p, scratch, in_bytes) : in;
  copy(p, leaving, out, out_bytes);
  if (out_bytes) p2p_add(p, sends, leaving, (int64_t)out_bytes, DTYPE_U8);
  if (in_bytes)
    p2p_add(p, sends == SEND_FORWARD ? RECV_FORWARD : RECV_BACKWARD, arriving, (int64_t)in_bytes, DTYPE_U8);
  p2p_run(p, "a message's shapes", true);
  copy(p, in, arriving, in_bytes);
}

void p2p_handshake(ps_p2p *p, arena *scratch, const ps_p2p_message *output, bool receives) {
  if (output && p->sent.is_known)
    check_against_cache(scratch, &p->sent, output, "first",
                        "set dynamic_shape, or call ps_p2p_forget_shapes on every stage");
  bool tells = output && !p->sent.is_known, learns = receives && !p->received.is_known;
  if (!tells && !learns) return;
  if (tells) resize(p->arena, &p->sent, output->count);
  for (int i = 0; tells && i < output->count; i++) p->sent.tensors[i] = shape_of(&output->tensors[i]);

  int64_t told = p->sent.count, learnt = 0;
  exchange(p, scratch, SEND_FORWARD, &told, tells ? sizeof told : 0, &learnt, learns ? sizeof learnt : 0);
  if (learnt < 0 || learnt > PS_P2P_MAX_TENSORS)
    member_fail(p->stages->member, PS_ERROR_RUN,
                "the stage before sent something other than a message's shapes");
  if (learns) resize(p->arena, &p->received, (int)learnt);
  exchange(p, scratch, SEND_FORWARD, p->sent.tensors, tells ? (size_t)told * sizeof(tensor_shape) : 0,
           p->received.tensors, (size_t)learnt * sizeof(tensor_shape));
  if (tells) remember(p, scratch, &p->sent);
  if (learns) remember(p, scratch, &p->received);
}

void p2p_agree_on_gradients(ps_p2p *p, arena *scratch, const ps_p2p_message *leaving,
                            const ps_p2p_message *arriving) {
  if (!p->options.dynamic_shape || (!leaving && !arriving)) return;
  uint64_t told = leaving ? digest_of(shapes_of(scratch, leaving), leaving->count) : 0, learnt = 0;
  exchange(p, scratch, SEND_BACKWARD, &told, leaving ? sizeof told : 0, &learnt,
           arriving ? sizeof learnt : 0);
  if (arriving && learnt != digest_of(shapes_of(scratch, arriving), arriving->count))
    member_fail(p->stages->member, PS_ERROR_RUN,
                "the next stage sends the gradients of a message of another shape; both stages must take "
                "their messages in the same order");
}

void ps_p2p_forget_shapes(ps_p2p *p2p) { p2p->sent.is_known = p2p->received.is_known = false; }
