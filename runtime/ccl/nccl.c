/* The NCCL transport. NCCL has no time limit of its own, so its communicators are non-blocking: no call waits
 * for a peer, and the rank's thread polls, where the launch's deadline can reach it. */
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>

#include "runtime/ccl/nccl_ending.h"
#include "runtime/ccl/ordered_sums.h"
#include "runtime/ccl/own_gpu.h"
#include "runtime/ccl/stream_transport.h"
#include "runtime/cuda/gpu.h"
#include "runtime/system/load_module.h"

/* The first that can abort several communicators at once. */
enum { OLDEST_NCCL = NCCL_VERSION(2, 22, 0) };

/* A receive that waits keeps each of its blocks spinning on a multiprocessor that computing could use. */
enum { PIPELINE_BLOCKS = 4 };

DEFINE_MODULE_VERSION;
PS_API extern const transport_table pipesplit_transport;

typedef struct nccl_communicator {
  stream_communicator base;
  ncclComm_t handle;  /* NULL once aborted */
  ordered_sums *sums; /* NULL where NCCL's own will do */
  struct nccl_communicator *next;
} nccl_communicator;

typedef struct nccl_transport {
  stream_transport base;
  pthread_mutex_t lock;             /* held round each use of a handle, since another thread may abort it */
  nccl_communicator *communicators; /* in the order they were made, which all ranks share */
  void *gradient_stream;
  arena *gpu_memory; /* freed only once no stream waits for a peer */
  char problem[400];
} nccl_transport;

static nccl_transport *owner_of(const nccl_communicator *c) {
  return (nccl_transport *)c->base.base.transport;
}

static bool is_error(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

static const char *describe(nccl_transport *t, ncclResult_t result) {
  if (!is_error(result)) return NULL;
  if (t->base.aborted) return "the run has stopped";
  const char *detail = ncclGetLastError(NULL);
  snprintf(t->problem, sizeof t->problem, "%s%s%s", ncclGetErrorString(result), detail && *detail ? ": " : "",
           detail ? detail : "");
  return t->problem;
}

static ncclResult_t state_of(nccl_communicator *c) {
  ncclResult_t state = ncclInvalidUsage;
  pthread_mutex_lock(&owner_of(c)->lock);
  ncclResult_t asked = c->handle ? ncclCommGetAsyncError(c->handle, &state) : ncclSuccess;
  pthread_mutex_unlock(&owner_of(c)->lock);
  return asked == ncclSuccess ? state : asked;
}

/* While a call is in progress, its work is not on the stream yet, and the communicator takes no other. */
static ncclResult_t settle(nccl_communicator *c, ncclResult_t result) {
  const transport_host *host = owner_of(c)->base.host;
  double start = monotonic_seconds();
  for (; result == ncclInProgress; result = state_of(c)) {
    host->check(host);
    pause_polling(start);
  }
  if (result != ncclSuccess) host->check(host); /* the run's first failure is the one to report */
  return result;
}

/* As one group: aborting a communicator waits for its operations, which may be queued behind another's. */
static void abort_transport(transport *base) {
  nccl_transport *t = (nccl_transport *)base;
  t->base.aborted = true;
  pthread_mutex_lock(&t->lock);
  ncclGroupStart();
  for (nccl_communicator *c = t->communicators; c; c = c->next) {
    if (c->handle) ncclCommAbort(c->handle);
    c->handle = NULL;
  }
  ncclGroupEnd();
  pthread_mutex_unlock(&t->lock);
}

/* A send can be done here while NCCL still holds its data, so a rank that has not failed must flush. As one
 * group: up to 2.26, a thread's calls in progress share one record, which a second call would overwrite. */
static bool flush(nccl_transport *t) {
  double start = monotonic_seconds(), timeout = t->base.host->timeout;
  pthread_mutex_lock(&t->lock);
  ncclGroupStart();
  for (nccl_communicator *c = t->communicators; c; c = c->next)
    if (c->handle) ncclCommFinalize(c->handle);
  ncclGroupEnd();
  pthread_mutex_unlock(&t->lock);
  for (nccl_communicator *c = t->communicators; c; c = c->next) {
    while (state_of(c) == ncclInProgress && monotonic_seconds() - start < timeout) pause_polling(start);
    if (state_of(c) != ncclSuccess) return false;
  }
  return true;
}

/* Those that cannot be destroyed in time are left as they are: aborting one would race with its destruction.
 */
static void destroy_communicators(nccl_transport *t) {
  double deadline = monotonic_seconds() + t->base.host->timeout;
  bool is_in_time = true;
  pthread_mutex_lock(&t->lock);
  for (nccl_communicator *c = t->communicators; c; c = c->next) {
    if (c->handle && is_in_time) is_in_time = destroy_by_deadline(c->handle, deadline);
    c->handle = NULL;
  }
  pthread_mutex_unlock(&t->lock);
}

static void close_transport(void *resource) {
  nccl_transport *t = resource;
  if (!t->base.aborted && flush(t)) destroy_communicators(t);
  abort_transport(&t->base.base);
  if (t->base.send_recv_stream) cuda_streams.destroy_stream(t->base.send_recv_stream);
  if (t->gradient_stream) cuda_streams.destroy_stream(t->gradient_stream);
  arena_free(t->gpu_memory);
  cudaFree(t->base.token);
  pthread_mutex_destroy(&t->lock);
}

static communicator *connect_members(transport *base, const char *key, const int *members, int size, int rank,
                                     traffic use) {
  nccl_transport *t = (nccl_transport *)base;
  if (!t->communicators) require_own_gpus(t->base.arena, t->base.host);
  ncclUniqueId id = {0};
  if (rank == 0) need_library(&t->base, describe(t, ncclGetUniqueId(&id)), "make a unique id");
  t->base.host->share(t->base.host, key, members, &id, sizeof id);

  nccl_communicator *c = arena_alloc(t->base.arena, 1, sizeof *c), **end = &t->communicators;
  c->base = (stream_communicator){{base, rank, size},
                                  use == TRAFFIC_GRADIENTS ? t->gradient_stream : t->base.send_recv_stream,
                                  use == TRAFFIC_IN_LINE};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  if (use == TRAFFIC_PIPELINE) config.maxCTAs = PIPELINE_BLOCKS;
  pthread_mutex_lock(&t->lock);
  while (*end) end = &(*end)->next;
  *end = c;
  ncclResult_t result =
      t->base.aborted ? ncclInvalidUsage : ncclCommInitRankConfig(&c->handle, size, id, rank, &config);
  pthread_mutex_unlock(&t->lock);
  need_library(&t->base, describe(t, settle(c, result)), "connect");
  /* Two terms have only one order. */
  if (size > 2 && use != TRAFFIC_PIPELINE) c->sums = ordered_sums_new(t->gpu_memory, &c->base.base, use);
  return &c->base.base;
}

static ncclDataType_t nccl_type(dtype element) {
  static const ncclDataType_t types[] = {
      [DTYPE_BOOL] = ncclUint8,  [DTYPE_U8] = ncclUint8,      [DTYPE_I8] = ncclInt8,
      [DTYPE_I32] = ncclInt32,   [DTYPE_I64] = ncclInt64,     [DTYPE_F16] = ncclFloat16,
      [DTYPE_F32] = ncclFloat32, [DTYPE_BF16] = ncclBfloat16, [DTYPE_F64] = ncclFloat64};
  return types[element];
}

static ncclRedOp_t nccl_reduction(const operation *o) {
  static const ncclRedOp_t reductions[] = {
      [PS_SUM] = ncclSum, [PS_MAX] = ncclMax, [PS_MIN] = ncclMin, [PS_PRODUCT] = ncclProd};
  return reductions[numeric_reduction(o)];
}

static ncclResult_t add_all_to_all(const nccl_communicator *c, const operation *o, cudaStream_t stream) {
  ncclResult_t result = ncclSuccess;
  int64_t sent = 0, received = 0, size = dtype_size(o->dtype);
  for (int peer = 0; peer < c->base.base.size && !is_error(result); peer++) {
    int64_t out = share_of(o, o->input_counts, peer), in = share_of(o, o->output_counts, peer);
    if (out)
      result =
          ncclSend((const char *)o->input + sent * size, out, nccl_type(o->dtype), peer, c->handle, stream);
    if (in && !is_error(result))
      result =
          ncclRecv((char *)o->output + received * size, in, nccl_type(o->dtype), peer, c->handle, stream);
    sent += out;
    received += in;
  }
  return result;
}

/* Both ends know an operation to be empty, so both leave it out. */
static ncclResult_t add_operation(const nccl_communicator *c, const operation *o, cudaStream_t stream) {
  char *token = owner_of(c)->base.token;
  if (o->kind == OPERATION_BARRIER)
    return ncclAllReduce(token, token, 1, ncclUint8, ncclMax, c->handle, stream);
  if (o->kind == OPERATION_ALL_TO_ALL) return add_all_to_all(c, o, stream);
  if (o->count == 0) return ncclSuccess;
  ncclDataType_t element = nccl_type(o->dtype);
  switch (o->kind) {
    case OPERATION_SEND: return ncclSend(o->input, o->count, element, o->peer, c->handle, stream);
    case OPERATION_RECV: return ncclRecv(o->output, o->count, element, o->peer, c->handle, stream);
    case OPERATION_BROADCAST:
      return ncclBroadcast(o->output, o->output, o->count, element, o->peer, c->handle, stream);
    case OPERATION_ALL_GATHER:
      return ncclAllGather(o->input, o->output, o->count, element, c->handle, stream);
    case OPERATION_REDUCE_SCATTER:
      return ncclReduceScatter(o->input, o->output, o->count, element, nccl_reduction(o), c->handle, stream);
    default:
      return ncclAllReduce(o->input, o->output, o->count, element, nccl_reduction(o), c->handle, stream);
  }
}

static ncclResult_t add_group(const nccl_communicator *c, const operation *operations, int count,
                              void *stream) {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess) return result;
  for (int i = 0; i < count && !is_error(result); i++) result = add_operation(c, &operations[i], stream);
  ncclResult_t ended = ncclGroupEnd();
  return is_error(result) ? result : ended;
}

static void issue_group(communicator *base, const operation *operations, int count, void *stream) {
  nccl_communicator *c = (nccl_communicator *)base;
  nccl_transport *t = owner_of(c);
  pthread_mutex_lock(&t->lock);
  ncclResult_t result = c->handle ? add_group(c, operations, count, stream) : ncclInvalidUsage;
  pthread_mutex_unlock(&t->lock);
  need_library(&t->base, describe(t, settle(c, result)), "start an operation");
}

static void issue(communicator *base, const operation *operations, int count, void *stream) {
  ordered_sums *sums = ((nccl_communicator *)base)->sums;
  if (sums && are_float_sums(operations, count))
    issue_ordered_sums(sums, operations, count, issue_group, stream);
  else
    issue_group(base, operations, count, stream);
}

/* NCCL connects for an algorithm when a collective first picks it, by its size, and may then wait for a
 * receive that is waiting for us. */
static void rehearse(communicator *base, const operation *operations, int count) {
  nccl_communicator *c = (nccl_communicator *)base;
  stream_transport *t = &owner_of(c)->base;
  arena *scratch = arena_new(owner_of(c)->gpu_memory);
  operation *copies = arena_copy(scratch, operations, (size_t)count, sizeof *copies);
  size_t longest = 0;
  for (const operation *o = operations; o < operations + count; o++) {
    size_t bytes =
        (size_t)o->count * dtype_size(o->dtype) * (o->kind == OPERATION_ALL_REDUCE ? 1 : base->size);
    if (bytes > longest) longest = (bytes + 255) / 256 * 256;
  }
  char *room = allocate_on_gpu(scratch, 2 * longest);
  for (operation *o = copies; o < copies + count; o++) {
    o->input = room;
    o->output = room + longest;
  }
  issue(base, copies, count, c->base.stream);
  stream_drain(t, c->base.stream);
  arena_free(scratch);
}

static const char *fault(stream_transport *base) {
  nccl_transport *t = (nccl_transport *)base;
  const char *problem = NULL;
  for (nccl_communicator *c = t->communicators; c && !problem; c = c->next)
    problem = describe(t, state_of(c));
  return problem;
}

#define UNUSED __attribute__((unused))
static const char *create_event(UNUSED stream_transport *t, void **event) {
  return cuda_streams.create_event(event);
}
static void destroy_event(UNUSED stream_transport *t, void *event) { cuda_streams.destroy_event(event); }
static const char *record(UNUSED stream_transport *t, void *event, void *stream) {
  return cuda_streams.record(event, stream);
}
static const char *await(UNUSED stream_transport *t, void *stream, void *event) {
  return cuda_streams.await(stream, event);
}
static const char *query(UNUSED stream_transport *t, void *event, bool *reached) {
  return cuda_streams.query(event, reached);
}

static const collective_library library = {"NCCL", create_event, destroy_event, record,
                                           await,  query,        issue,         fault};

static transport *open_transport(arena *a, const transport_host *host) {
  int version = 0;
  if (ncclGetVersion(&version) != ncclSuccess || version < OLDEST_NCCL)
    fail(a->context, PS_ERROR_RUN,
         "the NCCL that was loaded is %d.%d, but 2.22 or later is needed; check LD_LIBRARY_PATH",
         version / 10000, version % 10000 / 100);
  select_gpu(a->context, host->local_rank);
  nccl_transport *t = arena_alloc(a, 1, sizeof *t);
  stream_transport_start(&t->base, &pipesplit_transport, &library, a, host);
  pthread_mutex_init(&t->lock, NULL);
  t->gpu_memory = arena_new(a);
  arena_detach(t->gpu_memory);
  arena_defer(a, close_transport, t);
  need_library(&t->base, cuda_streams.create_stream(&t->base.send_recv_stream), "create a stream");
  need_library(&t->base, cuda_streams.create_stream(&t->gradient_stream), "create a stream");
  void *token = NULL;
  need_cuda(a->context, cudaMalloc(&token, TOKEN_BYTES), "allocate memory");
  t->base.token = token;
  return &t->base.base;
}

const transport_table pipesplit_transport = {
    .name = "nccl",
    .open = open_transport,
    .connect = connect_members,
    .warm_up = stream_warm_up,
    .rehearse = rehearse,
    .new_request = stream_new_request,
    .post = stream_post,
    .wait = stream_wait,
    .order = stream_order,
    .abort = abort_transport,
};
