/* usage: check_group TRANSPORT RANKS DEVICE TIMEOUT CHECK...
 * Runs the named checks on each rank. The transport "none" carries nothing, so that the store and the watch
 * can be tried in a directory ($PIPESPLIT_STORE) with no device. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/transport/waiting.h"
#include "tests/support/group_suite.h"

typedef struct command {
  const device_table *device;
  char **checks;
} command;

static transport *open_none(arena *a, const transport_host *host);
static communicator *connect_none(transport *t, const char *key, const int *members, int size, int rank,
                                  traffic use) {
  (void)t, (void)use, (void)key, (void)members, (void)size, (void)rank;
  static communicator nothing;
  return &nothing;
}
static request *new_none(transport *t) {
  (void)t;
  static request nothing;
  return &nothing;
}
static void post_none(communicator *c, request *r, const operation *operations, int count, void *stream) {
  (void)c, (void)r, (void)operations, (void)count, (void)stream;
}
static request_state wait_none(request *r, double seconds) { return (void)r, (void)seconds, REQUEST_DONE; }
static void abort_none(transport *t) { (void)t; }

static const transport_table no_transport = {.name = "none",
                                             .open = open_none,
                                             .connect = connect_none,
                                             .new_request = new_none,
                                             .post = post_none,
                                             .wait = wait_none,
                                             .abort = abort_none};

static transport *open_none(arena *a, const transport_host *host) {
  (void)host;
  return arena_copy(a, &(transport){.table = &no_transport}, 1, sizeof(transport));
}

/* Only the pages that are marked are touched on the sender. */
static void send_past_2_gib(const launched_rank *self) {
  const size_t bytes = ((size_t)1 << 31) + 4099, stride = 1 << 20;
  unsigned char *data = calloc(bytes, 1);
  RANK_CHECK(self, data);
  arena_defer(self->arena, free, data);
  for (size_t i = bytes - 1; self->rank == 0 && i < bytes; i -= stride)
    data[i] = (unsigned char)(1 + i / stride % 251);
  rank_ok(self, self->rank ? ps_group_recv(self->world, data, (int64_t)bytes, PS_U8, 0, NULL)
                           : ps_group_send(self->world, data, (int64_t)bytes, PS_U8, 1, NULL));
  for (size_t i = bytes - 1; i < bytes; i -= stride) RANK_CHECK(self, data[i] == 1 + i / stride % 251);
}

/* It must fail, and write nothing past the receiver's buffer. */
static void send_other_size(const launched_rank *self, const suite_memory *memory, int64_t sent,
                            int64_t expected) {
  char edge = (char)(self->rank + 1), *beyond = memory->base + expected;
  memory->copy_in(memory->user, beyond, &edge, 1);
  if (self->rank == 0) rank_ok(self, ps_group_send(self->world, memory->base, sent, PS_U8, 1, NULL));
  if (self->rank != 1) return;
  ps_status status = ps_group_recv(self->world, memory->base, expected, PS_U8, 0, NULL);
  memory->copy_out(memory->user, &edge, beyond, 1);
  if (edge != 2) fputs("the message overran its buffer\n", stderr);
  rank_ok(self, status);
}

/* Everyone sends first, which only a transport that buffers would get through. */
static void send_in_a_circle(const launched_rank *self, void *buffer) {
  rank_ok(self, ps_group_send(self->world, buffer, 1, PS_U8, (self->rank + 1) % self->size, NULL));
  rank_ok(self,
          ps_group_recv(self->world, buffer, 1, PS_U8, (self->rank + self->size - 1) % self->size, NULL));
}

/* The last rank works until the run is stopped, and each of the others waits for the next. */
static void wait_for_a_slow_rank(const launched_rank *self, void *buffer) {
  if (self->rank + 1 < self->size)
    rank_ok(self, ps_group_recv(self->world, buffer, 1, PS_U8, self->rank + 1, NULL));
  for (;; sleep_seconds(0.005)) group_at(self->world, "a long job", 7, 3, 5);
}

/* Prints its process id once all are there, for a test to send signals to. */
static void idle(const launched_rank *self) {
  ps_store *store = ps_group_store(self->world);
  int64_t here;
  rank_ok(self, ps_store_add(store, "here", 1, &here));
  if (here == self->size) store_set(store, "all here", "", 0);
  store_get(store, self->arena, "all here", NULL);
  printf("%ld\n", (long)getpid());
  fflush(stdout);
  for (;; sleep_seconds(0.005)) group_at(self->world, "idling", 0, -1, -1);
}

static void run_check(const launched_rank *self, const suite_memory *memory, const char *name) {
  if (strcmp(name, "group") == 0)
    check_group_conformance(self, memory);
  else if (strcmp(name, "store") == 0)
    check_store_conformance(self);
  else if (strcmp(name, "p2p") == 0)
    check_p2p_conformance(self, memory);
  else if (strcmp(name, "huge") == 0)
    send_past_2_gib(self);
  else if (strcmp(name, "shorter") == 0)
    send_other_size(self, memory, 3, 4);
  else if (strcmp(name, "longer") == 0)
    send_other_size(self, memory, 1 << 20, 1 << 18);
  else if (strcmp(name, "circle") == 0)
    send_in_a_circle(self, memory->base);
  else if (strcmp(name, "slow") == 0)
    wait_for_a_slow_rank(self, memory->base);
  else if (strcmp(name, "idle") == 0)
    idle(self);
  else
    fail(self->arena->context, PS_ERROR_USAGE, "there is no check %s", name);
}

static void run_checks(const launched_rank *self, void *user) {
  const command *c = user;
  suite_memory memory = suite_memory_on(self, c->device);
  ps_group_set_stream(self->world, memory.stream);
  for (char **name = c->checks; *name; name++) run_check(self, &memory, *name);
}

static void print_diagnostic(void *user, const ps_diagnostic *d) {
  (void)user;
  fprintf(stderr, "%s: %s\n", d->severity == PS_ERROR ? "error" : "note", d->message);
}

static void launch_checks(arena *a, char **arguments) {
  bool is_none = strcmp(arguments[1], "none") == 0;
  command c = {device_table_named(a, arguments[3]), arguments + 5};
  launch(a, &(launch_request){.options = {.transport = is_none ? "nccl" : arguments[1],
                                          .ranks = (int)strtol(arguments[2], NULL, 10),
                                          .timeout = strtod(arguments[4], NULL)},
                              .device = c.device,
                              .transport = is_none ? &no_transport : NULL,
                              .body = run_checks,
                              .user = &c});
}

int main(int count, char **arguments) {
  if (count < 6) return 2;
  ps_context *context = ps_context_create(
      &(ps_context_options){.size = sizeof(ps_context_options), .report = print_diagnostic});
  trap t;
  if (TRAP(context, &t)) launch_checks(&t.scratch, arguments);
  ps_status status = trap_close(&t);
  ps_context_destroy(context);
  return status != PS_OK;
}
