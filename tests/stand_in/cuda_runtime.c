/* The part of the CUDA runtime that pipesplit calls, declared by the toolkit's own header.
 * $STAND_IN_GPUS is the count of GPUs, and $STAND_IN_DRIVER the driver's version. */
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/type.h"
#include "runtime/ccl/sum_in_order.h"
#include "runtime/cuda/kernels/training.h"
#include "tests/stand_in/fibres.h"
#include "tests/stand_in/memory.h"

enum { MAX_KERNELS = 256, MAX_SETTINGS = 4096 - sizeof(kernel_buffers) };

static _Thread_local int current_gpu;

/* Timing events read a made-up clock, which only a launch or a copy moves: each link has its own speed. */
enum { WITHIN_A_GPU = 1500000, BETWEEN_GPUS = 400000, THROUGH_THE_HOST = 25000 }; /* bytes a microsecond */
static _Thread_local double microseconds;
static atomic_bool has_peer_access;

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the stand-in";
}

cudaError_t cudaDriverGetVersion(int *version) {
  *version = (int)stand_in_setting("STAND_IN_DRIVER", CUDART_VERSION);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  if (stand_in_setting("STAND_IN_DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000)
    return cudaErrorInsufficientDriver;
  *count = (int)stand_in_setting("STAND_IN_GPUS", 8);
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= stand_in_setting("STAND_IN_GPUS", 8)) return cudaErrorInvalidDevice;
  current_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *gpu) {
  *gpu = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int gpu) {
  *properties = (struct cudaDeviceProp){.name = "stand-in",
                                        .uuid = {{(char)gpu}},
                                        .major = (int)stand_in_setting("STAND_IN_CAPABILITY", 9),
                                        .multiProcessorCount = 1};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  memory_usage(free_bytes, total_bytes);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
  log_call("%s", __func__);
  return (*address = memory_allocate(MEMORY_DEVICE, bytes)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
  log_call("%s", __func__);
  if (flags != cudaHostAllocDefault) violation("cudaHostAlloc: flags are not modelled");
  return (*address = memory_allocate(MEMORY_PINNED, bytes)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *address) {
  memory_free(MEMORY_DEVICE, address);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *address) {
  memory_free(MEMORY_PINNED, address);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t s) {
  if (kind != cudaMemcpyDefault) violation("cudaMemcpyAsync: only cudaMemcpyDefault is modelled");
  if (memory_kind_of(to) == MEMORY_PAGEABLE) log_call("a copy that blocks");
  memory_copy(stream_of(s), to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *is_possible, int from, int to) {
  *is_possible = from != to;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  if (peer == current_gpu || flags) return cudaErrorInvalidValue;
  return atomic_exchange(&has_peer_access, true) ? cudaErrorPeerAccessAlreadyEnabled : cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_gpu, const void *from, int from_gpu, size_t bytes,
                                cudaStream_t s) {
  microseconds += (double)bytes / (to_gpu == from_gpu ? WITHIN_A_GPU
                                   : has_peer_access  ? BETWEEN_GPUS
                                                      : THROUGH_THE_HOST);
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, s);
}

cudaError_t cudaMemsetAsync(void *address, int byte, size_t bytes, cudaStream_t s) {
  memory_set(stream_of(s), address, byte, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *s, unsigned flags) {
  if (flags != cudaStreamNonBlocking) violation("streams that follow the default one are not modelled");
  cudaError_t error = cudaGetDeviceCount(&(int){0});
  if (error == cudaSuccess) *s = (cudaStream_t)stream_new();
  return error;
}

cudaError_t cudaStreamDestroy(cudaStream_t s) {
  stream_destroy(stream_of(s));
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t s) {
  log_call("%s", __func__);
  mark_wait(stream_end(stream_of(s)));
  return cudaSuccess;
}

struct CUevent_st {
  mark recorded;
  bool is_timed;
  double microseconds;
};

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  log_call("%s", __func__);
  *event = zeroed(sizeof **event);
  (*event)->is_timed = !(flags & cudaEventDisableTiming);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t s) {
  event->microseconds = microseconds;
  event->recorded = s ? stream_end(stream_of(s)) : (mark){0}; /* the default stream is always empty here */
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return mark_reached(event->recorded) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->is_timed || !end->is_timed) return cudaErrorInvalidResourceHandle;
  *milliseconds = (float)((end->microseconds - start->microseconds) / 1e3);
  return mark_reached(start->recorded) && mark_reached(end->recorded) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  log_call("%s", __func__);
  if (!is_dropped("cudaEventSynchronize")) mark_wait(event->recorded);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t s, cudaEvent_t event, unsigned flags) {
  if (flags != 0) return cudaErrorInvalidValue;
  if (!is_dropped("cudaStreamWaitEvent")) stream_follow(stream_of(s), event->recorded);
  return cudaSuccess;
}

typedef struct known_kernel {
  const void *function;
  const char *name;
  kernel_caller *call;
  size_t settings_size;
  atomic_uint launches;
} known_kernel;

static known_kernel kernels[MAX_KERNELS];
static int kernel_count;

void register_kernel(const void *function, const char *name, kernel_caller *call, size_t settings_size) {
  if (kernel_count == MAX_KERNELS || settings_size > MAX_SETTINGS) violation("%s does not fit", name);
  kernels[kernel_count++] = (known_kernel){function, name, call, settings_size, 0};
}

static known_kernel *kernel_at(const void *function) {
  for (int i = 0; i < kernel_count; i++)
    if (kernels[i].function == function) return &kernels[i];
  return NULL;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
  *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = BLOCK};
  return kernel_at(function) ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

typedef struct launched {
  work base;
  kernel_run run;
  kernel_buffers buffers;
  uint64_t settings[];
} launched;

static progress advance_kernel(work *self) {
  if (!is_dry()) run_kernel(&((launched *)self)->run);
  return PROGRESS_DONE;
}

/* Gives the kernel addresses that it can read. */
static void translate(launched *l) {
  const char *name = l->run.name;
  for (int i = 0; i < MAX_BUFFERS; i++)
    if (l->buffers.data[i]) l->buffers.data[i] = device_bytes(l->buffers.data[i], 0, name);
  l->buffers.workspace = device_bytes(l->buffers.workspace, 0, name);
  if (l->buffers.fault) l->buffers.fault = device_bytes(l->buffers.fault, sizeof *l->buffers.fault, name);
  if (l->buffers.table) l->buffers.table = device_bytes(l->buffers.table, 0, name);
  sum_in_order_settings *sums = strcmp(name, "sum_in_order_kernel") == 0 ? (void *)l->settings : NULL;
  for (int i = 0; sums && i < sums->piece_count; i++) {
    summed_piece *p = &sums->pieces[i];
    p->own = device_bytes(p->own, (size_t)p->count * dtype_size(p->element), name);
    p->result = device_bytes(p->result, (size_t)p->count * dtype_size(p->element), name);
  }
  adamw_settings *updates = strcmp(name, "adamw_kernel") == 0 ? (void *)l->settings : NULL;
  for (int64_t i = 0; updates && i < updates->tensor_count; i++) {
    adamw_tensor *t = &updates->tensors[i];
    void **buffers[] = {&t->w, &t->gradient, &t->mean, &t->variance};
    for (int k = 0; k < 4; k++)
      *buffers[k] = device_bytes(*buffers[k], (size_t)t->count * sizeof(float), name);
  }
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t s) {
  known_kernel *k = kernel_at(function);
  if (!k) return cudaErrorInvalidDeviceFunction;
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > BLOCK)
    return cudaErrorInvalidConfiguration;
  if (grid.y * grid.z * block.y * block.z != 1 || block.x % WARP || shared_bytes)
    violation("%s: only whole warps, one dimension and static shared memory are modelled", k->name);
  launched *l = zeroed(sizeof *l + k->settings_size);
  bool backwards = (k->launches++ + stand_in_setting("STAND_IN_SEED", 0)) % 2;
  l->base.advance = advance_kernel;
  l->run = (kernel_run){k->name, k->call, &l->buffers, l->settings, grid.x, block.x, backwards};
  memcpy(&l->buffers, arguments[0], sizeof l->buffers);
  memcpy(l->settings, arguments[1], k->settings_size);
  translate(l);
  log_call("%s on stream %d", k->name, stream_number(stream_of(s)));
  microseconds++;
  stream_add(stream_of(s), &l->base);
  return cudaSuccess;
}
