/* The part of NCCL that pipesplit calls, declared by NCCL's own header. Only non-blocking communicators are
 * modelled. A call stays in progress until it is polled, and until each peer that it is the first to reach
 * has made its own. */
#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include <stdlib.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "tests/stand_in/fabric.h"

enum { MAX_ABORTS = 64 };

struct ncclComm {
  member *member;
  bool ready, finalized;
  exchange *pending;
  stream *stream;
  int most_blocks;
  uint64_t connected[OPERATION_BARRIER]; /* as bits: the peers of messages, and the sizes of collectives */
};

static _Thread_local struct {
  int depth;
  ncclComm_t comm;
  exchange *operations;
  ncclComm_t aborted[MAX_ABORTS];
  int abort_count;
  bool finalizes;
} group;

static const char *last_error = "";

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "an error of the stand-in";
}

const char *ncclGetLastError(ncclComm_t comm) {
  (void)comm;
  return last_error;
}

ncclResult_t ncclGetVersion(int *version) {
  *version = (int)stand_in_setting("STAND_IN_NCCL", NCCL_VERSION_CODE);
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  fabric_create(id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  if (!config || config->magic != 0xcafebeef || config->blocking != 0)
    violation("a blocking communicator cannot keep a deadline");
  int gpu = 0;
  cudaGetDevice(&gpu);
  const char *host = getenv("NCCL_HOSTID");
  *comm = zeroed(sizeof **comm);
  (*comm)->member = fabric_join(id.internal, size, rank, gpu + (host ? name_hash(host, strlen(host)) : 0));
  (*comm)->most_blocks = config->maxCTAs > 0 ? config->maxCTAs : 64;
  return ncclInProgress;
}

static ncclResult_t state_of(ncclComm_t comm) {
  if (!fabric_is_complete(comm->member)) return ncclInProgress;
  if (fabric_shares_a_place(comm->member)) {
    last_error = "Duplicate GPU detected";
    return ncclInvalidUsage;
  }
  comm->ready = true;
  if (comm->pending) {
    if (!exchange_connect(comm->pending)) return ncclInProgress;
    exchange_submit(comm->pending, comm->stream);
    comm->pending = NULL;
  }
  if (comm->finalized) return fabric_is_busy(comm->member) ? ncclInProgress : ncclSuccess;
  return comm->stream && stand_in_setting("STAND_IN_NETWORK_DOWN", 0) ? ncclRemoteError : ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  *state = state_of(comm);
  return ncclSuccess;
}

static void need_ready(ncclComm_t comm) {
  if (!comm->ready || comm->pending) violation("a communicator was used while a call on it was in progress");
  if (comm->finalized) violation("a communicator was used after ncclCommFinalize");
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  need_ready(comm);
  if (!group.depth) violation("ncclCommFinalize outside a group crashes NCCL 2.22 to 2.26");
  comm->finalized = group.finalizes = true;
  return ncclInProgress;
}

/* The real one frees device memory, which waits for every stream. */
static void reclaim(ncclComm_t comm) {
  wait_for_all_streams();
  if (comm->pending) exchange_discard(comm->pending);
  fabric_leave(comm->member);
  free(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->finalized || fabric_is_busy(comm->member))
    violation("ncclCommDestroy would block, with no deadline");
  while (stand_in_setting("STAND_IN_PEER_NEVER_DESTROYS", 0)) nap(100000);
  reclaim(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (group.abort_count == MAX_ABORTS) violation("too many communicators");
  ncclGroupStart();
  fabric_abort(comm->member);
  group.aborted[group.abort_count++] = comm;
  return ncclGroupEnd();
}

ncclResult_t ncclGroupStart(void) {
  group.depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  if (group.depth == 0) violation("ncclGroupEnd without ncclGroupStart");
  if (--group.depth > 0) return ncclSuccess;
  while (group.abort_count) reclaim(group.aborted[--group.abort_count]);
  bool finalizes = group.finalizes;
  group.finalizes = false;
  if (!group.operations) return finalizes ? ncclInProgress : ncclSuccess;
  log_call("ncclGroupEnd on stream %d", stream_number(group.comm->stream));
  group.comm->pending = group.operations;
  group.operations = NULL;
  exchange_connect(group.comm->pending);
  return ncclInProgress;
}

static dtype dtype_of(ncclDataType_t element) {
  switch (element) {
    case ncclInt8: return DTYPE_I8;
    case ncclUint8: return DTYPE_U8;
    case ncclInt32: return DTYPE_I32;
    case ncclInt64: return DTYPE_I64;
    case ncclFloat16: return DTYPE_F16;
    case ncclBfloat16: return DTYPE_BF16;
    case ncclFloat32: return DTYPE_F32;
    case ncclFloat64: return DTYPE_F64;
    default: violation("NCCL's type %d is not modelled", element);
  }
}

static ps_reduction reduction_of(ncclRedOp_t reduction) {
  if (reduction > ncclMin) violation("NCCL's reduction %d is not modelled", reduction);
  return reduction == ncclSum    ? PS_SUM
         : reduction == ncclProd ? PS_PRODUCT
         : reduction == ncclMax  ? PS_MAX
                                 : PS_MIN;
}

/* NCCL connects to a peer at the first message, and for an algorithm at the first collective that picks it.
 */
static void log_operation(ncclComm_t comm, const operation *o) {
  bool is_message = o->kind == OPERATION_SEND || o->kind == OPERATION_RECV;
  uint64_t bit = UINT64_C(1) << (is_message ? o->peer : __builtin_clzll((uint64_t)o->count | 1));
  if (!(comm->connected[o->kind] & bit)) log_call("for a new connection");
  comm->connected[o->kind] |= bit;
  log_call("%s on stream %d, in up to %d blocks", is_message ? "a message" : "a collective",
           stream_number(comm->stream), comm->most_blocks);
}

static ncclResult_t add(operation o, size_t count, ncclDataType_t element, ncclComm_t comm, cudaStream_t s) {
  need_ready(comm);
  ncclGroupStart();
  if (group.operations && (group.comm != comm || comm->stream != stream_of(s)))
    violation("a group on several communicators or streams is not modelled");
  if (!group.operations) group.operations = exchange_new(comm->member);
  group.comm = comm;
  comm->stream = stream_of(s);
  o.count = (int64_t)count;
  o.dtype = dtype_of(element);
  log_operation(comm, &o);
  exchange_add(group.operations, &o);
  ncclGroupEnd();
  return ncclInProgress; /* which any call on a non-blocking communicator may give, also inside a group */
}

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t element, int peer, ncclComm_t comm,
                      cudaStream_t s) {
  return add((operation){OPERATION_SEND, .peer = peer, .input = input}, count, element, comm, s);
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t element, int peer, ncclComm_t comm,
                      cudaStream_t s) {
  return add((operation){OPERATION_RECV, .peer = peer, .output = output}, count, element, comm, s);
}

ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t element, int root,
                           ncclComm_t comm, cudaStream_t s) {
  return add((operation){OPERATION_BROADCAST, .peer = root, .input = input, .output = output}, count, element,
             comm, s);
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t element,
                           ncclComm_t comm, cudaStream_t s) {
  return add((operation){OPERATION_ALL_GATHER, .input = input, .output = output}, count, element, comm, s);
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t element,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t s) {
  operation o = {OPERATION_ALL_REDUCE, .reduction = reduction_of(reduction), .input = input,
                 .output = output};
  return add(o, count, element, comm, s);
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t element,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t s) {
  operation o = {OPERATION_REDUCE_SCATTER, .reduction = reduction_of(reduction), .input = input,
                 .output = output};
  return add(o, count, element, comm, s);
}
