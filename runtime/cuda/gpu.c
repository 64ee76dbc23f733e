#include "runtime/cuda/gpu.h"

void need_cuda(ps_context *context, cudaError_t error, const char *doing) {
  if (error == cudaSuccess) return;
  fail(context, error == cudaErrorMemoryAllocation ? PS_ERROR_MEMORY : PS_ERROR_RUN, "CUDA failed to %s: %s",
       doing, cudaGetErrorString(error));
}

/* Any call may be the first, and so be the one to find that there is nothing to run on. */
static const char *what_is_missing(cudaError_t error) {
  if (error == cudaErrorNoDevice)
    return "no GPU was found; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu";
  if (error != cudaErrorInsufficientDriver && error != cudaErrorStubLibrary) return NULL;
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    return "no NVIDIA driver was found; install one, or use --device cpu";
  return "the NVIDIA driver is too old for the CUDA toolkit of this build; update it, or use an older "
         "toolkit";
}

int select_gpu(ps_context *context, int local_rank) {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  const char *missing = what_is_missing(error == cudaSuccess && count == 0 ? cudaErrorNoDevice : error);
  if (missing) fail(context, PS_ERROR_RUN, "%s", missing);
  need_cuda(context, error, "list the GPUs");
  int gpu = count == 1 ? 0 : local_rank;
  if (gpu >= count)
    fail(context, PS_ERROR_RUN,
         "local rank %d has no GPU: this host shows %d; start at most that many ranks on it", local_rank,
         count);
  need_cuda(context, cudaSetDevice(gpu), "open the GPU");
  return gpu;
}

static void free_on_gpu(void *memory) { cudaFree(memory); }

void *allocate_on_gpu(arena *a, size_t bytes) {
  void *memory = NULL;
  cudaError_t error = cudaMalloc(&memory, bytes ? bytes : 1);
  size_t free_bytes = 0, total_bytes = 0;
  int number = 0;
  struct cudaDeviceProp gpu;
  if (error == cudaErrorMemoryAllocation && cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess &&
      cudaGetDevice(&number) == cudaSuccess && cudaGetDeviceProperties(&gpu, number) == cudaSuccess)
    fail(a->context, PS_ERROR_MEMORY,
         "this rank needs %.1f MiB on GPU %d (%s), which has %.1f MiB free of %.1f; use more ranks, smaller "
         "micro-batches or --memory-limit",
         (double)bytes / 0x1p20, number, gpu.name, (double)free_bytes / 0x1p20, (double)total_bytes / 0x1p20);
  need_cuda(a->context, error, "allocate memory");
  arena_defer(a, free_on_gpu, memory);
  return memory;
}

void load_kernel(ps_context *context, const void *function) {
  struct cudaFuncAttributes unused;
  need_cuda(context, cudaFuncGetAttributes(&unused, function), "load a kernel");
}

static const char *problem(cudaError_t error) {
  if (error == cudaSuccess) return NULL;
  const char *missing = what_is_missing(error);
  return missing ? missing : cudaGetErrorString(error);
}

/* A stream that blocked would wait for whatever another library of the process puts on the default stream. */
static const char *create_stream(void **stream) {
  cudaStream_t created = NULL;
  cudaError_t error = cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
  *stream = created;
  return problem(error);
}

static void destroy_stream(void *stream) {
  cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
}

static const char *create_event(void **event) {
  cudaEvent_t created = NULL;
  cudaError_t error = cudaEventCreateWithFlags(&created, cudaEventDisableTiming);
  *event = created;
  return problem(error);
}

static void destroy_event(void *event) { cudaEventDestroy(event); }

cudaEvent_t create_timing_event(arena *a) {
  cudaEvent_t event = NULL;
  need_cuda(a->context, cudaEventCreateWithFlags(&event, cudaEventDefault), "create an event");
  arena_defer(a, destroy_event, event);
  return event;
}

static const char *record(void *event, void *stream) { return problem(cudaEventRecord(event, stream)); }
static const char *await(void *stream, void *event) { return problem(cudaStreamWaitEvent(stream, event, 0)); }

static const char *query(void *event, bool *reached) {
  cudaError_t error = cudaEventQuery(event);
  *reached = error == cudaSuccess;
  return error == cudaErrorNotReady ? NULL : problem(error);
}

static const char *copy(void *to, const void *from, size_t bytes, void *stream) {
  return problem(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

const stream_table cuda_streams = {
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record = record,
    .await = await,
    .query = query,
    .copy = copy,
};
