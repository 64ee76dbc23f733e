/* The point-to-point helper, over any transport. */
#include <string.h>

#include "pipesplit/p2p.h"
#include "tests/support/group_suite.h"

enum { TENSORS = 5, MOST_BYTES = 1024, ROUNDS = 3 };

typedef struct pipeline {
  const launched_rank *self;
  const suite_memory *memory;
  size_t used;
  int live, synchronized;
  ps_p2p *p2p;
  ps_p2p_options options;
  int stage, stages, next, before;
  int holder, holders; /* within the tensor group */
} pipeline;

static void *take_room(pipeline *p, size_t bytes) {
  char *buffer = p->memory->base + p->used;
  p->used += (bytes + 63) / 64 * 64;
  return p->used <= SUITE_BYTES ? buffer : NULL;
}

static void *allocate(void *user, size_t bytes) {
  ((pipeline *)user)->live++;
  return take_room(user, bytes);
}

static void release(void *user, void *buffer) { ((pipeline *)user)->live -= buffer != NULL; }

static bool copy(void *user, void *to, const void *from, size_t bytes) {
  const suite_memory *m = ((pipeline *)user)->memory;
  ((uintptr_t)to - (uintptr_t)m->base < SUITE_BYTES ? m->copy_in : m->copy_out)(m->user, to, from, bytes);
  return true;
}

static bool synchronize(void *user) { return ++((pipeline *)user)->synchronized; }

static size_t bytes_of(const ps_p2p_tensor *t) {
  size_t bytes = (size_t)dtype_size((dtype)t->dtype);
  for (int i = 0; i < t->rank; i++) bytes *= (size_t)t->dims[i];
  return bytes;
}

static void write_pattern(char *host, int stage, int round, int tensor, bool is_gradient) {
  for (int i = 0; i < MOST_BYTES; i++)
    host[i] = (char)(1 + i + 31 * stage + 7 * round + 13 * tensor + 101 * is_gradient);
}

/* Where a tensor is sent in parts, a holder's other parts are spoilt, to show that they are not sent. */
static void *patterned(pipeline *p, const ps_p2p_tensor *t, int round, int tensor, bool is_gradient) {
  char host[MOST_BYTES];
  write_pattern(host, p->stage, round, tensor, is_gradient);
  size_t bytes = bytes_of(t), part = bytes / (size_t)p->holders;
  if (bytes / (size_t)dtype_size((dtype)t->dtype) % (size_t)p->holders == 0)
    for (size_t i = 0; i < bytes; i++)
      if (i / part != (size_t)p->holder) host[i] = 0;
  void *buffer = take_room(p, MOST_BYTES);
  copy(p, buffer, host, MOST_BYTES);
  return buffer;
}

static ps_p2p_tensor shape_of(const pipeline *p, int round, int tensor) {
  int64_t length = p->options.dynamic_shape ? 2 + round : 3;
  const ps_p2p_tensor shapes[TENSORS] = {{.dtype = PS_F32, .rank = 2, .dims = {length, 4}},
                                         {.dtype = PS_I64, .rank = 1, .dims = {length}},
                                         {.dtype = PS_F32, .rank = 2, .dims = {0, 4}},
                                         {.dtype = PS_BF16, .stop_gradient = true, .rank = 1, .dims = {6}},
                                         {.dtype = PS_F64}};
  return shapes[tensor];
}

static int tensors_in(const pipeline *p, int round) {
  return p->options.dynamic_shape && round == 1 ? 1 : TENSORS;
}

static ps_p2p_message *make_output(pipeline *p, int round) {
  arena *a = p->self->arena;
  ps_p2p_message *m = arena_alloc(a, 1, sizeof *m);
  *m = (ps_p2p_message){arena_alloc(a, TENSORS, sizeof *m->tensors), tensors_in(p, round)};
  for (int i = 0; i < m->count; i++) {
    ps_p2p_tensor *t = &m->tensors[i];
    *t = shape_of(p, round, i);
    t->data = patterned(p, t, round, i, false);
    t->gradient = take_room(p, MOST_BYTES);
    copy(p, t->gradient, (char[MOST_BYTES]){0}, MOST_BYTES);
  }
  return m;
}

static bool holds(pipeline *p, const void *buffer, const char *wanted, size_t bytes) {
  char found[MOST_BYTES];
  if (bytes) copy(p, found, buffer, bytes);
  return !bytes || memcmp(found, wanted, bytes) == 0;
}

/* Checks a received message, and gives it gradients to send back. */
static void accept_input(pipeline *p, ps_p2p_message *m, int round) {
  RANK_CHECK(p->self, !m == (p->before < 0));
  if (!m) return;
  RANK_CHECK(p->self, m->count == tensors_in(p, round));
  for (int i = 0; i < m->count; i++) {
    ps_p2p_tensor *t = &m->tensors[i], shape = shape_of(p, round, i);
    RANK_CHECK(p->self,
               t->dtype == shape.dtype && t->rank == shape.rank && t->stop_gradient == shape.stop_gradient);
    RANK_CHECK(p->self, memcmp(t->dims, shape.dims, sizeof t->dims) == 0);
    char wanted[MOST_BYTES];
    write_pattern(wanted, p->before, round, i, false);
    RANK_CHECK(p->self, holds(p, t->data, wanted, bytes_of(t)));
    t->gradient = patterned(p, t, round, i, true);
  }
}

static void check_gradients(pipeline *p, const ps_p2p_message *output, int round) {
  for (int i = 0; i < output->count; i++) {
    const ps_p2p_tensor *t = &output->tensors[i];
    char wanted[MOST_BYTES] = {0};
    if (p->next >= 0 && t->dtype != PS_I64 && !t->stop_gradient)
      write_pattern(wanted, p->next, round, i, true);
    RANK_CHECK(p->self, holds(p, t->gradient, wanted, bytes_of(t)));
  }
}

static void run_1f1b(pipeline *p, ps_p2p_message **outputs, ps_p2p_message **inputs) {
  const launched_rank *self = p->self;
  int ahead = p->stages - 1 - p->stage < ROUNDS ? p->stages - 1 - p->stage : ROUNDS;
  for (int f = 0; f <= ahead && f < ROUNDS; f++) {
    rank_ok(self, ps_p2p_recv_forward(p->p2p, &inputs[f]));
    if (f < ahead) rank_ok(self, ps_p2p_send_forward(p->p2p, outputs[f]));
  }
  for (int b = 0, f = ahead; b < ROUNDS; b++, f++) {
    rank_ok(self, f < ROUNDS ? ps_p2p_send_forward_recv_backward(p->p2p, outputs[f], outputs[b])
                             : ps_p2p_recv_backward(p->p2p, outputs[b]));
    accept_input(p, inputs[b], b);
    rank_ok(self, f + 1 < ROUNDS ? ps_p2p_send_backward_recv_forward(p->p2p, inputs[b], &inputs[f + 1])
                                 : ps_p2p_send_backward(p->p2p, inputs[b]));
  }
}

static void run_ring(pipeline *p, ps_p2p_message **outputs, ps_p2p_message **inputs) {
  rank_ok(p->self, ps_p2p_send_forward_recv_forward(p->p2p, outputs[0], &inputs[0]));
  for (int f = 1; f < ROUNDS; f++) {
    accept_input(p, inputs[f - 1], f - 1);
    rank_ok(p->self, ps_p2p_send_forward_backward_recv_forward_backward(p->p2p, outputs[f], inputs[f - 1],
                                                                        &inputs[f], outputs[f - 1]));
  }
  accept_input(p, inputs[ROUNDS - 1], ROUNDS - 1);
  rank_ok(p->self, ps_p2p_send_backward_recv_backward(p->p2p, inputs[ROUNDS - 1], outputs[ROUNDS - 1]));
}

/* A refused message sends nothing, so the pipeline goes on once the shapes are forgotten. */
static void check_cache(pipeline *p, ps_p2p_message *output) {
  ps_p2p_message *input;
  output->tensors[0].dims[0] = 4;
  output->tensors[0].dims[1] = 3;
  if (p->next >= 0)
    rank_refused(p->self, ps_p2p_send_forward_recv_forward(p->p2p, output, &input), PS_ERROR_USAGE,
                 "tensor 0 of this message is f32[4, 3], but in the first it was f32[3, 4]");
  ps_p2p_forget_shapes(p->p2p);
  rank_ok(p->self, ps_p2p_send_forward_recv_forward(p->p2p, output, &input));
  RANK_CHECK(p->self, p->before < 0 ? !input : input->tensors[0].dims[0] == 4);
  output->tensors[0].gradient = NULL;
  if (p->next >= 0)
    rank_refused(p->self, ps_p2p_recv_backward(p->p2p, output), PS_ERROR_USAGE, "no gradient buffer");
}

static void check_timers(const pipeline *p) {
  int count;
  const ps_p2p_timer *timers = ps_p2p_timers(p->p2p, &count);
  int64_t calls = 0;
  for (int i = 0; i < count; i++) calls += timers[i].calls;
  RANK_CHECK(p->self, count == 9 && calls == p->synchronized);
  const ps_p2p_timer *used = &timers[p->options.wraps ? 7 : 3];
  RANK_CHECK(p->self, used->seconds > 0 && strncmp(used->name, "send_backward", 13) == 0);
}

static void check_mode(const launched_rank *self, const suite_memory *memory, ps_group *stages,
                       ps_group *holders, int mode) {
  pipeline p = {
      .self = self, .memory = memory, .stage = ps_group_rank(stages), .stages = ps_group_size(stages)};
  p.options = (ps_p2p_options){sizeof p.options, mode & 1, mode & 2, mode & 4,    holders,
                               allocate,         release,  copy,     synchronize, &p};
  p.holder = holders ? ps_group_rank(holders) : 0;
  p.holders = holders ? ps_group_size(holders) : 1;
  p.next = p.stage + 1 < p.stages || p.options.wraps ? (p.stage + 1) % p.stages : -1;
  p.before = p.stage > 0 || p.options.wraps ? (p.stage + p.stages - 1) % p.stages : -1;
  rank_ok(self, ps_p2p_create(stages, &p.options, &p.p2p));
  ps_p2p_message *outputs[ROUNDS], *inputs[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) outputs[round] = make_output(&p, round);
  (p.options.wraps ? run_ring : run_1f1b)(&p, outputs, inputs);
  for (int round = 0; round < ROUNDS; round++) check_gradients(&p, outputs[round], round);
  check_timers(&p);
  ps_p2p_free(inputs[0]);
  if (!p.options.dynamic_shape) check_cache(&p, outputs[0]);
  outputs[0]->tensors[0].dims[1] = 1;
  if (p.next >= 0)
    rank_refused(self, ps_p2p_recv_backward(p.p2p, outputs[0]), PS_ERROR_USAGE, "a gradient has the shape");
  ps_p2p_destroy(p.p2p);
  RANK_CHECK(self, p.live == 0);
}

void check_p2p_conformance(const launched_rank *self, const suite_memory *memory) {
  enum { MODES = 8 };
  ps_group_set_stream(self->world, memory->stream);
  for (int mode = 0; mode < MODES; mode++) check_mode(self, memory, self->world, NULL, mode);
  if (self->size % 2) return;
  int pair[] = {self->rank / 2 * 2, self->rank / 2 * 2 + 1}, line[SUITE_MOST_RANKS];
  for (int stage = 0; stage < self->size / 2; stage++) line[stage] = 2 * stage + self->rank % 2;
  ps_group *holders = group_subgroup(self->world, pair, 2),
           *stages = group_subgroup(self->world, line, self->size / 2);
  for (int mode = 0; mode < MODES; mode++) check_mode(self, memory, stages, holders, mode);
}
