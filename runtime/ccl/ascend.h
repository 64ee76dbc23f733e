/* The part of Huawei's CANN that the HCCL transport calls, declared from its public API reference, so that
 * building needs no Ascend toolkit. Every call returns 0 for success. */
#ifndef RUNTIME_CCL_ASCEND_H
#define RUNTIME_CCL_ASCEND_H

#include <stddef.h>
#include <stdint.h>

typedef enum hccl_type {
  HCCL_INT8 = 0,
  HCCL_INT32 = 2,
  HCCL_FP16 = 3,
  HCCL_FP32 = 4,
  HCCL_INT64 = 5,
  HCCL_UINT8 = 7,
  HCCL_FP64 = 10,
  HCCL_BFP16 = 11,
} hccl_type;

typedef enum hccl_reduction { HCCL_SUM, HCCL_PROD, HCCL_MAX, HCCL_MIN } hccl_reduction;
typedef enum hccl_direction { HCCL_SEND, HCCL_RECV } hccl_direction;

typedef struct hccl_root_info {
  char bytes[4108];
} hccl_root_info;

typedef struct hccl_transfer {
  hccl_direction direction;
  void *buffer;
  uint64_t count;
  hccl_type type;
  uint32_t peer;
} hccl_transfer;

enum {
  HCCL_NOT_SUPPORTED = 5,
  ACL_ALREADY_INITIALIZED = 100002,
  ACL_HUGE_PAGES_FIRST = 0,
  ACL_HOST_TO_DEVICE = 1,
  ACL_DEVICE_TO_HOST = 2,
  ACL_EVENT_COMPLETE = 1,
  /* Flags of an event: streams can wait for it, and the host can ask after it. */
  ACL_EVENT_SYNC = 1,
  ACL_EVENT_CAPTURE_STREAM_PROGRESS = 2,
};

/* Of libascendcl.so. Nothing links to these names: they give their types to the table below. */
int aclInit(const char *configuration);
const char *aclGetRecentErrMsg(void);
int aclrtGetDeviceCount(uint32_t *count);
int aclrtSetDevice(int32_t device);
int aclrtMalloc(void **address, size_t bytes, int policy);
int aclrtFree(void *address);
int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind);
int aclrtCreateStream(void **stream);
int aclrtDestroyStreamForce(void *stream);
int aclrtStreamAbort(void *stream);
/* Unlike those of aclrtCreateEvent, its events can be recorded again without a reset. */
int aclrtCreateEventExWithFlag(void **event, uint32_t flags);
int aclrtDestroyEvent(void *event);
int aclrtRecordEvent(void *event, void *stream);
int aclrtStreamWaitEvent(void *stream, void *event);
int aclrtQueryEventStatus(void *event, int *status);
/* The transport leaves these to the owner of the compute stream. */
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, void *stream);
int aclrtSynchronizeStream(void *stream);

/* Of libhccl.so. Counts and offsets are of elements. */
int HcclGetRootInfo(hccl_root_info *root);
int HcclCommInitRootInfo(uint32_t size, const hccl_root_info *root, uint32_t rank, void **comm);
int HcclCommDestroy(void *comm);
int HcclGetCommAsyncError(void *comm, int *error);
int HcclBatchSendRecv(hccl_transfer *transfers, uint32_t count, void *comm, void *stream);
int HcclAllReduce(void *input, void *output, uint64_t count, hccl_type type, hccl_reduction reduction,
                  void *comm, void *stream);
int HcclReduceScatter(void *input, void *output, uint64_t output_count, hccl_type type,
                      hccl_reduction reduction, void *comm, void *stream);
int HcclBroadcast(void *buffer, uint64_t count, hccl_type type, uint32_t root, void *comm, void *stream);
int HcclAllGather(void *input, void *output, uint64_t input_count, hccl_type type, void *comm, void *stream);
/* The four lists hold a uint64_t for each rank. */
int HcclAlltoAllV(const void *input, const void *input_counts, const void *input_offsets,
                  hccl_type input_type, const void *output, const void *output_counts,
                  const void *output_offsets, hccl_type output_type, void *comm, void *stream);
int HcclBarrier(void *comm, void *stream);

// clang-format off
#define ASCEND_FUNCTIONS(X) \
  X(aclInit) X(aclGetRecentErrMsg) X(aclrtGetDeviceCount) X(aclrtSetDevice) X(aclrtMalloc) X(aclrtFree) \
  X(aclrtMemcpy) X(aclrtCreateStream) X(aclrtDestroyStreamForce) X(aclrtStreamAbort) \
  X(aclrtCreateEventExWithFlag) X(aclrtDestroyEvent) X(aclrtRecordEvent) X(aclrtStreamWaitEvent) \
  X(aclrtQueryEventStatus) X(HcclGetRootInfo) X(HcclCommInitRootInfo) X(HcclCommDestroy) X(HcclGetCommAsyncError) \
  X(HcclBatchSendRecv) X(HcclAllReduce) X(HcclReduceScatter) X(HcclBroadcast) X(HcclAllGather) X(HcclAlltoAllV) \
  X(HcclBarrier)
// clang-format on

typedef struct ascend_table {
#define POINTER_TO(name) __typeof__(name) *(name);
  ASCEND_FUNCTIONS(POINTER_TO)
#undef POINTER_TO
} ascend_table;

struct ps_context;
/* Loads both libraries, which then stay for the life of the process, or fails. */
ascend_table load_ascend(struct ps_context *context);

#endif
