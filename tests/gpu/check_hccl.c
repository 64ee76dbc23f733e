/* usage: check_hccl TIMEOUT [circle]
 * The conformance suite over HCCL, on one rank of a launcher. With `circle`, every rank sends before it
 * receives. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/ccl/ascend.h"
#include "tests/support/group_suite.h"

typedef struct npu {
  const launched_rank *self;
  ascend_table call;
  __typeof__(aclrtMemcpyAsync) *copy;
  __typeof__(aclrtSynchronizeStream) *synchronize;
  void *stream, *memory;
} npu;

/* A copy from pageable memory has read it by the time that it returns. */
static void copy_in(void *user, void *buffer, const void *host, size_t bytes) {
  const npu *n = user;
  RANK_CHECK(n->self, n->copy(buffer, bytes, host, bytes, ACL_HOST_TO_DEVICE, n->stream) == 0);
}

static void copy_out(void *user, void *host, const void *buffer, size_t bytes) {
  const npu *n = user;
  RANK_CHECK(n->self, n->copy(host, bytes, buffer, bytes, ACL_DEVICE_TO_HOST, n->stream) == 0);
  RANK_CHECK(n->self, n->synchronize(n->stream) == 0);
}

static void close_npu(void *resource) {
  const npu *n = resource;
  n->call.aclrtDestroyStreamForce(n->stream);
  n->call.aclrtFree(n->memory);
}

/* The transport has chosen this thread's NPU. */
static suite_memory open_npu(const launched_rank *self) {
  npu *n = arena_alloc(self->arena, 1, sizeof *n);
  *n = (npu){.self = self, .call = load_ascend(self->arena->context)};
  void *runtime = dlopen("libascendcl.so", RTLD_NOW);
  n->copy = dlsym(runtime, "aclrtMemcpyAsync");
  n->synchronize = dlsym(runtime, "aclrtSynchronizeStream");
  RANK_CHECK(self, n->call.aclrtCreateStream(&n->stream) == 0);
  RANK_CHECK(self, n->call.aclrtMalloc(&n->memory, SUITE_BYTES, ACL_HUGE_PAGES_FIRST) == 0);
  arena_defer(self->arena, close_npu, n);
  return (suite_memory){n->memory, n->stream, copy_in, copy_out, n};
}

static void conform(const launched_rank *self, __attribute__((unused)) void *user) {
  suite_memory memory = open_npu(self);
  check_group_conformance(self, &memory);
}

/* The compute stream follows the stuck send, so giving up must free that stream as well. */
static void send_in_a_circle(const launched_rank *self, __attribute__((unused)) void *user) {
  suite_memory memory = open_npu(self);
  ps_group_set_stream(self->world, memory.stream);
  ps_task *task = NULL;
  rank_ok(self, ps_group_send(self->world, memory.base, 1, PS_U8, (self->rank + 1) % self->size, &task));
  rank_ok(self, ps_task_synchronize(task));
  ps_status status = ps_task_wait(task, 0);
  const npu *n = memory.user;
  n->synchronize(n->stream);
  rank_ok(self, status);
}

int main(int count, char **arguments) {
  if (count < 2) return 2;
  ps_context *context = ps_context_create(NULL);
  trap t;
  if (TRAP(context, &t))
    launch(&t.scratch,
           &(launch_request){.options = {.transport = "hccl", .timeout = strtod(arguments[1], NULL)},
                             .body = count > 2 ? send_in_a_circle : conform});
  ps_status status = trap_close(&t);
  if (status != PS_OK) fprintf(stderr, "error: %s\n", ps_context_error(context));
  ps_context_destroy(context);
  return status != PS_OK;
}
