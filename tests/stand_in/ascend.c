/* The Ascend runtime and HCCL, as runtime/ccl/ascend.h declares them, with the limits that their reference
 * gives for Atlas A2 and A3. $STAND_IN_GPUS is the count of NPUs. */
#pragma GCC visibility push(default)
#include "runtime/ccl/ascend.h"
#pragma GCC visibility pop

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/stand_in/fabric.h"
#include "tests/stand_in/memory.h"

enum { BAD_PARAMETER = 1, NULL_POINTER = 2, TIMED_OUT = 9, REMOTE_FAULT = 21, CONNECT_NAPS = 20000 };

static atomic_bool initialized;
static _Thread_local int current_npu = -1;

static void need_npu(void) {
  if (current_npu < 0) violation("this thread has not called aclrtSetDevice");
}

int aclInit(const char *configuration) {
  (void)configuration;
  return atomic_exchange(&initialized, true) ? ACL_ALREADY_INITIALIZED : 0;
}

const char *aclGetRecentErrMsg(void) { return NULL; }

int aclrtGetDeviceCount(uint32_t *count) {
  *count = (uint32_t)stand_in_setting("STAND_IN_GPUS", 8);
  return 0;
}

int aclrtSetDevice(int32_t device) {
  if (!initialized) violation("aclrtSetDevice came before aclInit");
  if (device < 0 || device >= stand_in_setting("STAND_IN_GPUS", 8)) return BAD_PARAMETER;
  current_npu = device;
  return 0;
}

int aclrtMalloc(void **address, size_t bytes, int policy) {
  need_npu();
  return bytes && policy == ACL_HUGE_PAGES_FIRST && (*address = memory_allocate(MEMORY_DEVICE, bytes))
             ? 0
             : BAD_PARAMETER;
}

int aclrtFree(void *address) {
  memory_free(MEMORY_DEVICE, address);
  return 0;
}

/* It waits for no stream. */
int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind) {
  if (bytes > room || (kind != ACL_HOST_TO_DEVICE && kind != ACL_DEVICE_TO_HOST)) return BAD_PARAMETER;
  memcpy(kind == ACL_HOST_TO_DEVICE ? device_bytes(to, bytes, "aclrtMemcpy") : to,
         kind == ACL_DEVICE_TO_HOST ? device_bytes(from, bytes, "aclrtMemcpy") : from, bytes);
  return 0;
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, void *s) {
  if (bytes > room || memory_kind_of(kind == ACL_HOST_TO_DEVICE ? to : from) != MEMORY_DEVICE)
    return BAD_PARAMETER;
  memory_copy(stream_of(s), to, from, bytes);
  return 0;
}

int aclrtSynchronizeStream(void *s) {
  mark_wait(stream_end(stream_of(s)));
  return 0;
}

int aclrtCreateStream(void **s) {
  need_npu();
  *s = stream_new();
  return 0;
}

int aclrtStreamAbort(void *s) {
  need_npu();
  stream_abort(stream_of(s));
  return 0;
}

int aclrtDestroyStreamForce(void *s) {
  aclrtStreamAbort(s);
  stream_destroy(s);
  return 0;
}

int aclrtCreateEventExWithFlag(void **event, uint32_t flags) {
  need_npu();
  if (!(flags & ACL_EVENT_SYNC)) violation("streams cannot wait for an event without ACL_EVENT_SYNC");
  *event = zeroed(sizeof(mark));
  return 0;
}

int aclrtDestroyEvent(void *event) {
  free(event);
  return 0;
}

int aclrtRecordEvent(void *event, void *s) {
  *(mark *)event = s ? stream_end(stream_of(s)) : (mark){0};
  return 0;
}

int aclrtStreamWaitEvent(void *s, void *event) {
  if (!is_dropped("aclrtStreamWaitEvent")) stream_follow(stream_of(s), *(mark *)event);
  return 0;
}

int aclrtQueryEventStatus(void *event, int *status) {
  need_npu();
  *status = mark_reached(*(mark *)event) ? ACL_EVENT_COMPLETE : 0;
  return 0;
}

int HcclGetRootInfo(hccl_root_info *root) {
  need_npu();
  /* At the end, so that all of it must travel. */
  fabric_create(root->bytes + sizeof root->bytes - FABRIC_NAME_BYTES);
  return 0;
}

int HcclCommInitRootInfo(uint32_t size, const hccl_root_info *root, uint32_t rank, void **comm) {
  need_npu();
  member *m =
      fabric_join(root->bytes + sizeof root->bytes - FABRIC_NAME_BYTES, (int)size, (int)rank, current_npu);
  for (int naps = 0; !fabric_is_complete(m) && naps < CONNECT_NAPS; naps++) nap(500);
  int result = !fabric_is_complete(m) ? TIMED_OUT : fabric_shares_a_place(m) ? BAD_PARAMETER : 0;
  if (result == 0)
    *comm = m;
  else
    fabric_leave(m);
  return result;
}

int HcclCommDestroy(void *comm) {
  if (fabric_is_busy(comm)) violation("HcclCommDestroy came while its operations were still on a stream");
  fabric_leave(comm);
  return 0;
}

int HcclGetCommAsyncError(void *comm, int *error) {
  (void)comm;
  *error = stand_in_setting("STAND_IN_NETWORK_DOWN", 0) ? REMOTE_FAULT : 0;
  return 0;
}

static dtype dtype_of(hccl_type element) {
  switch (element) {
    case HCCL_INT8: return DTYPE_I8;
    case HCCL_UINT8: return DTYPE_U8;
    case HCCL_INT32: return DTYPE_I32;
    case HCCL_INT64: return DTYPE_I64;
    case HCCL_FP16: return DTYPE_F16;
    case HCCL_BFP16: return DTYPE_BF16;
    case HCCL_FP32: return DTYPE_F32;
    case HCCL_FP64: return DTYPE_F64;
  }
  violation("HCCL's type %d is not modelled", element);
}

static void add_message(exchange *x, bool sends, const void *buffer, uint64_t count, hccl_type element,
                        int peer) {
  exchange_add(x, &(operation){sends ? OPERATION_SEND : OPERATION_RECV, dtype_of(element), .peer = peer,
                               .input = buffer, .output = (void *)buffer, .count = (int64_t)count});
}

int HcclBatchSendRecv(hccl_transfer *transfers, uint32_t count, void *comm, void *s) {
  if (count == 0) return BAD_PARAMETER;
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t k = 0; k < i; k++)
      if (transfers[i].direction == transfers[k].direction && transfers[i].peer == transfers[k].peer)
        violation("a batch has two transfers of one direction with rank %u", transfers[i].peer);
  exchange *x = exchange_new(comm);
  for (const hccl_transfer *t = transfers; t < transfers + count; t++)
    add_message(x, t->direction == HCCL_SEND, t->buffer, t->count, t->type, (int)t->peer);
  exchange_submit(x, stream_of(s));
  return 0;
}

int HcclAlltoAllV(const void *input, const void *input_counts, const void *input_offsets,
                  hccl_type input_type, const void *output, const void *output_counts,
                  const void *output_offsets, hccl_type output_type, void *comm, void *s) {
  if (!input || !output) return NULL_POINTER;
  if (input == output || input_type != output_type) return BAD_PARAMETER;
  exchange *x = exchange_new(comm);
  size_t size = (size_t)dtype_size(dtype_of(input_type));
  for (int peer = 0; peer < fabric_size(comm); peer++) {
    add_message(x, true, (const char *)input + ((const uint64_t *)input_offsets)[peer] * size,
                ((const uint64_t *)input_counts)[peer], input_type, peer);
    add_message(x, false, (const char *)output + ((const uint64_t *)output_offsets)[peer] * size,
                ((const uint64_t *)output_counts)[peer], output_type, peer);
  }
  exchange_submit(x, stream_of(s));
  return 0;
}

static int collect(operation o, void *comm, void *s) {
  if (o.kind != OPERATION_BARRIER && (!o.input || !o.output)) return NULL_POINTER;
  exchange *x = exchange_new(comm);
  exchange_add(x, &o);
  exchange_submit(x, stream_of(s));
  return 0;
}

static int reduce(operation o, hccl_type element, hccl_reduction reduction, void *comm, void *s) {
  static const ps_reduction reductions[] = {
      [HCCL_SUM] = PS_SUM, [HCCL_PROD] = PS_PRODUCT, [HCCL_MAX] = PS_MAX, [HCCL_MIN] = PS_MIN};
  if (element == HCCL_UINT8 || element == HCCL_FP64 || (element == HCCL_BFP16 && reduction == HCCL_PROD))
    return HCCL_NOT_SUPPORTED;
  o.dtype = dtype_of(element);
  o.reduction = reductions[reduction];
  return collect(o, comm, s);
}

int HcclAllReduce(void *input, void *output, uint64_t count, hccl_type element, hccl_reduction reduction,
                  void *comm, void *s) {
  operation o = {OPERATION_ALL_REDUCE, .input = input, .output = output, .count = (int64_t)count};
  return reduce(o, element, reduction, comm, s);
}

int HcclReduceScatter(void *input, void *output, uint64_t count, hccl_type element, hccl_reduction reduction,
                      void *comm, void *s) {
  operation o = {OPERATION_REDUCE_SCATTER, .input = input, .output = output, .count = (int64_t)count};
  return reduce(o, element, reduction, comm, s);
}

int HcclBroadcast(void *buffer, uint64_t count, hccl_type element, uint32_t root, void *comm, void *s) {
  return collect((operation){OPERATION_BROADCAST, dtype_of(element), .peer = (int)root, .input = buffer,
                             .output = buffer, .count = (int64_t)count},
                 comm, s);
}

int HcclAllGather(void *input, void *output, uint64_t count, hccl_type element, void *comm, void *s) {
  return collect((operation){OPERATION_ALL_GATHER, dtype_of(element), .input = input, .output = output,
                             .count = (int64_t)count},
                 comm, s);
}

int HcclBarrier(void *comm, void *s) { return collect((operation){.kind = OPERATION_BARRIER}, comm, s); }
