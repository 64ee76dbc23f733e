/* The HCCL transport, for buffers in the memory of Ascend NPUs. */
#include <stdio.h>
#include <string.h>

#include "runtime/ccl/ascend.h"
#include "runtime/ccl/stream_transport.h"
#include "runtime/system/load_module.h"
#include "runtime/transport/reduce.h"

DEFINE_MODULE_VERSION;
PS_API extern const transport_table pipesplit_transport;

typedef struct hccl_communicator {
  stream_communicator base;
  void *handle;
  uint64_t *lists; /* the four of HcclAlltoAllV */
  int *turns;      /* for sending to, and receiving from, each rank */
  struct hccl_communicator *next;
} hccl_communicator;

typedef struct hccl_transport {
  stream_transport base;
  ascend_table call;
  int npu;
  hccl_communicator *communicators;
  hccl_transfer *transfers;
  int transfer_room;

  _Atomic(void *) follower, followed; /* the compute stream, and the latest event that it waits for */
  char problem[200];
} hccl_transport;

static hccl_transport *hccl_of(stream_transport *t) { return (hccl_transport *)t; }
static hccl_transport *owner_of(const hccl_communicator *c) {
  return (hccl_transport *)c->base.base.transport;
}

static const char *describe(hccl_transport *t, int result) {
  if (result == 0) return NULL;
  const char *detail = t->call.aclGetRecentErrMsg();
  snprintf(t->problem, sizeof t->problem, "error %d%s%s", result, detail ? ": " : "", detail ? detail : "");
  return t->problem;
}

static void need(hccl_transport *t, int result, const char *doing) {
  if (result != 0) t->base.host->check(t->base.host); /* the run's first failure is the one to report */
  need_library(&t->base, describe(t, result), doing);
}

static const char *create_event(stream_transport *base, void **event) {
  hccl_transport *t = hccl_of(base);
  return describe(
      t, t->call.aclrtCreateEventExWithFlag(event, ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS));
}

static void destroy_event(stream_transport *base, void *event) {
  hccl_transport *t = hccl_of(base);
  if (t->followed == event) t->followed = NULL;
  t->call.aclrtDestroyEvent(event);
}

static const char *record(stream_transport *base, void *event, void *stream) {
  return describe(hccl_of(base), hccl_of(base)->call.aclrtRecordEvent(event, stream));
}

static bool has_passed(hccl_transport *t, void *event) {
  int status = 0;
  return t->call.aclrtQueryEventStatus(event, &status) == 0 && status == ACL_EVENT_COMPLETE;
}

static const char *await(stream_transport *base, void *stream, void *event) {
  hccl_transport *t = hccl_of(base);
  if (stream != base->send_recv_stream && !has_passed(t, event)) {
    t->follower = stream;
    t->followed = event;
  }
  return describe(t, t->call.aclrtStreamWaitEvent(stream, event));
}

static const char *query(stream_transport *base, void *event, bool *reached) {
  int status = 0, result = hccl_of(base)->call.aclrtQueryEventStatus(event, &status);
  *reached = status == ACL_EVENT_COMPLETE;
  return describe(hccl_of(base), result);
}

static const char *fault(stream_transport *base) {
  hccl_transport *t = hccl_of(base);
  int error = 0;
  for (hccl_communicator *c = t->communicators; c && !error; c = c->next) {
    int asked = t->call.HcclGetCommAsyncError(c->handle, &error);
    if (asked != 0) error = asked;
  }
  return describe(t, error);
}

/* An aborted stream drops its events, so a stream that still waits for one must be aborted too. */
static void abort_transport(transport *base) {
  hccl_transport *t = (hccl_transport *)base;
  t->base.aborted = true;
  t->call.aclrtSetDevice(t->npu);
  void *followed = atomic_exchange(&t->followed, NULL);
  bool holds_up_compute = followed && !has_passed(t, followed);
  t->call.aclrtStreamAbort(t->base.send_recv_stream);
  if (holds_up_compute) t->call.aclrtStreamAbort(t->follower);
}

static void close_transport(void *resource) {
  hccl_transport *t = resource;
  void *last = NULL;
  if (!t->base.aborted && !create_event(&t->base, &last)) {
    double start = monotonic_seconds();
    record(&t->base, last, t->base.send_recv_stream);
    while (!has_passed(t, last) && monotonic_seconds() - start < t->base.host->timeout) pause_polling(start);
    if (!has_passed(t, last)) abort_transport(&t->base.base);
    destroy_event(&t->base, last);
  }
  for (hccl_communicator *c = t->communicators; c; c = c->next) t->call.HcclCommDestroy(c->handle);
  t->call.aclrtDestroyStreamForce(t->base.send_recv_stream);
  if (t->base.token) t->call.aclrtFree(t->base.token);
}

/* Nothing can interrupt HcclCommInitRootInfo, so the root first waits in the store to hear from every member.
 */
static void hear_from_all(hccl_transport *t, const char *key, const int *members, int size, int rank) {
  for (int i = 1; i < size; i++)
    if (rank == 0 || rank == i)
      t->base.host->share(t->base.host, arena_format(t->base.arena, "%s-has-%d", key, i),
                          (const int[]){members[i], members[0]}, &(char){0}, 1);
}

static communicator *connect_members(transport *base, const char *key, const int *members, int size, int rank,
                                     __attribute__((unused)) traffic use) {
  hccl_transport *t = (hccl_transport *)base;
  hear_from_all(t, key, members, size, rank);
  hccl_root_info root = {0};
  if (rank == 0) need(t, t->call.HcclGetRootInfo(&root), "make the root info");
  t->base.host->share(t->base.host, key, members, &root, sizeof root);
  hccl_communicator *c = arena_alloc(t->base.arena, 1, sizeof *c);
  c->base = (stream_communicator){{base, rank, size}, .stream = t->base.send_recv_stream};
  c->lists = arena_alloc(t->base.arena, 4 * (size_t)size, sizeof *c->lists);
  c->turns = arena_ints(t->base.arena, 2 * (size_t)size, 0);
  need(t, t->call.HcclCommInitRootInfo(size, &root, rank, &c->handle), "connect");
  c->next = t->communicators;
  t->communicators = c;
  return &c->base.base;
}

/* bool goes as int8, which unlike uint8 HCCL can reduce. */
static hccl_type hccl_type_of(dtype element) {
  static const hccl_type types[] = {
      [DTYPE_BOOL] = HCCL_INT8, [DTYPE_U8] = HCCL_UINT8,   [DTYPE_I8] = HCCL_INT8,
      [DTYPE_I32] = HCCL_INT32, [DTYPE_I64] = HCCL_INT64,  [DTYPE_F16] = HCCL_FP16,
      [DTYPE_F32] = HCCL_FP32,  [DTYPE_BF16] = HCCL_BFP16, [DTYPE_F64] = HCCL_FP64};
  return types[element];
}

/* A batch may hold only one send to, and one receive from, each rank. This lists the `turn`-th of each. */
static uint32_t list_turn(hccl_communicator *c, const operation *operations, int count, int turn) {
  uint32_t used = 0;
  memset(c->turns, 0, 2 * (size_t)c->base.base.size * sizeof *c->turns);
  for (const operation *o = operations; o < operations + count; o++) {
    bool sends = o->kind == OPERATION_SEND;
    if (o->count && c->turns[2 * o->peer + sends]++ == turn)
      owner_of(c)->transfers[used++] =
          (hccl_transfer){sends ? HCCL_SEND : HCCL_RECV, sends ? (void *)o->input : o->output,
                          (uint64_t)o->count, hccl_type_of(o->dtype), (uint32_t)o->peer};
  }
  return used;
}

/* Even a lone send is a batch, since its receive may be part of one, and HCCL pairs the two kinds separately.
 */
static int transfer(hccl_communicator *c, const operation *operations, int count) {
  hccl_transport *t = owner_of(c);
  if (count > t->transfer_room) {
    t->transfer_room = 2 * count;
    t->transfers = arena_alloc(t->base.arena, (size_t)t->transfer_room, sizeof *t->transfers);
  }
  int result = 0;
  for (int turn = 0; result == 0; turn++) {
    uint32_t used = list_turn(c, operations, count, turn);
    if (!used) break;
    result = t->call.HcclBatchSendRecv(t->transfers, used, c->handle, t->base.send_recv_stream);
  }
  return result;
}

/* Writes each rank's count to `list`, and after them each one's offset. Returns their sum. */
static uint64_t list_shares(uint64_t *list, int size, const operation *o, const int64_t *counts) {
  uint64_t offset = 0;
  for (int rank = 0; rank < size; offset += list[rank++]) {
    list[rank] = (uint64_t)share_of(o, counts, rank);
    list[size + rank] = offset;
  }
  return offset;
}

/* HCCL wants two distinct buffers even from a rank that has nothing to give or take. */
static int all_to_all(hccl_communicator *c, const operation *o) {
  hccl_transport *t = owner_of(c);
  int size = c->base.base.size;
  uint64_t *out = c->lists, *in = c->lists + 2 * size;
  const void *input = list_shares(out, size, o, o->input_counts) ? o->input : t->base.token;
  const void *output =
      list_shares(in, size, o, o->output_counts) ? o->output : t->base.token + TOKEN_BYTES / 2;
  hccl_type element = hccl_type_of(o->dtype);
  return t->call.HcclAlltoAllV(input, out, out + size, element, output, in, in + size, element, c->handle,
                               t->base.send_recv_stream);
}

typedef struct npu_memory {
  const ascend_table *call;
  void *address;
} npu_memory;

static void free_npu_memory(void *resource) {
  const npu_memory *memory = resource;
  memory->call->aclrtFree(memory->address);
}

static void *allocate(hccl_transport *t, arena *a, size_t bytes) {
  npu_memory *memory = arena_copy(a, &(npu_memory){.call = &t->call}, 1, sizeof *memory);
  need(t, t->call.aclrtMalloc(&memory->address, bytes, ACL_HUGE_PAGES_FIRST), "allocate memory");
  arena_defer(a, free_npu_memory, memory);
  return memory->address;
}

/* For what HCCL cannot reduce: each rank gathers its parts, waits for them, and reduces them on the host. */
static void reduce_on_host(hccl_communicator *c, const operation *o) {
  hccl_transport *t = owner_of(c);
  arena *scratch = arena_new(t->base.arena);
  size_t bytes = (size_t)o->count * dtype_size(o->dtype), all_bytes = bytes * c->base.base.size;
  char *parts = arena_alloc(scratch, all_bytes, 1);
  operation gather = *o;
  gather.kind = o->kind == OPERATION_ALL_REDUCE ? OPERATION_ALL_GATHER : OPERATION_ALL_TO_ALL;
  gather.output = allocate(t, scratch, all_bytes);
  t->base.library->issue(&c->base.base, &gather, 1, c->base.stream);
  stream_drain(&t->base, c->base.stream);
  need(t, t->call.aclrtMemcpy(parts, all_bytes, gather.output, all_bytes, ACL_DEVICE_TO_HOST),
       "copy to the host");
  const void **sources = arena_alloc(scratch, (size_t)c->base.base.size, sizeof *sources);
  for (int rank = 0; rank < c->base.base.size; rank++) sources[rank] = parts + rank * bytes;
  reduce_buffers(parts, sources, c->base.base.size, o->count, o->dtype, o->reduction);
  need(t, t->call.aclrtMemcpy(o->output, bytes, parts, bytes, ACL_HOST_TO_DEVICE), "copy to the NPU");
  arena_free(scratch);
}

static int reduce(hccl_communicator *c, const operation *o) {
  static const hccl_reduction reductions[] = {
      [PS_SUM] = HCCL_SUM, [PS_MAX] = HCCL_MAX, [PS_MIN] = HCCL_MIN, [PS_PRODUCT] = HCCL_PROD};
  if (o->dtype == DTYPE_U8 || o->dtype == DTYPE_F64 ||
      (o->dtype == DTYPE_BF16 && o->reduction == PS_PRODUCT)) {
    reduce_on_host(c, o);
    return 0;
  }
  const hccl_transport *t = owner_of(c);
  return (o->kind == OPERATION_ALL_REDUCE ? t->call.HcclAllReduce : t->call.HcclReduceScatter)(
      (void *)o->input, o->output, o->count, hccl_type_of(o->dtype), reductions[numeric_reduction(o)],
      c->handle, t->base.send_recv_stream);
}

static int start(hccl_communicator *c, const operation *o) {
  const ascend_table *call = &owner_of(c)->call;
  void *stream = owner_of(c)->base.send_recv_stream;
  if (o->kind == OPERATION_BARRIER) return call->HcclBarrier(c->handle, stream);
  if (o->count == 0 && !o->input_counts) return 0;
  switch (o->kind) {
    case OPERATION_ALL_TO_ALL: return all_to_all(c, o);
    case OPERATION_BROADCAST:
      return call->HcclBroadcast(o->output, o->count, hccl_type_of(o->dtype), o->peer, c->handle, stream);
    case OPERATION_ALL_GATHER:
      return call->HcclAllGather((void *)o->input, o->output, o->count, hccl_type_of(o->dtype), c->handle,
                                 stream);
    default: return reduce(c, o);
  }
}

/* Every communicator has the send_recv_stream. */
static void issue(communicator *base, const operation *operations, int count,
                  __attribute__((unused)) void *stream) {
  hccl_communicator *c = (hccl_communicator *)base;
  bool are_messages = operations->kind == OPERATION_SEND || operations->kind == OPERATION_RECV;
  if (are_messages) need(owner_of(c), transfer(c, operations, count), "start an operation");
  for (int i = 0; !are_messages && i < count; i++)
    need(owner_of(c), start(c, &operations[i]), "start an operation");
}

static const collective_library library = {"HCCL", create_event, destroy_event, record,
                                           await,  query,        issue,         fault};

/* The program that owns the buffers may have started the runtime already, and is left to end it. */
static void select_npu(hccl_transport *t, int local_rank) {
  int started = t->call.aclInit(NULL);
  need(t, started == ACL_ALREADY_INITIALIZED ? 0 : started, "start the Ascend runtime");
  uint32_t count = 0;
  need(t, t->call.aclrtGetDeviceCount(&count), "list the NPUs");
  t->npu = count == 1 ? 0 : local_rank;
  if ((uint32_t)t->npu >= count)
    fail(t->base.arena->context, PS_ERROR_RUN,
         "local rank %d has no NPU: this host shows %u; start at most that many ranks on it", local_rank,
         count);
  need(t, t->call.aclrtSetDevice(t->npu), "open the NPU");
}

static transport *open_transport(arena *a, const transport_host *host) {
  hccl_transport *t = arena_alloc(a, 1, sizeof *t);
  stream_transport_start(&t->base, &pipesplit_transport, &library, a, host);
  t->call = load_ascend(a->context);
  select_npu(t, host->local_rank);
  need(t, t->call.aclrtCreateStream(&t->base.send_recv_stream), "create a stream");
  arena_defer(a, close_transport, t);
  void *token = NULL;
  need(t, t->call.aclrtMalloc(&token, TOKEN_BYTES, ACL_HUGE_PAGES_FIRST), "allocate memory");
  t->base.token = token;
  return &t->base.base;
}

const transport_table pipesplit_transport = {
    .name = "hccl",
    .open = open_transport,
    .connect = connect_members,
    .warm_up = stream_warm_up,
    .new_request = stream_new_request,
    .post = stream_post,
    .wait = stream_wait,
    .order = stream_order,
    .abort = abort_transport,
};
