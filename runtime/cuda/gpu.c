#include "runtime/cuda/gpu.h"

void need_cuda(ps_context *context, cudaError_t error, const char *doing) {
  if (error == cudaSuccess) return;
  fail(context, error == cudaErrorMemoryAllocation ? PS_ERROR_MEMORY : PS_ERROR_RUN, "CUDA failed to %s: %s",
       doing, cudaGetErrorString(error));
}

static noreturn void refuse_driver(ps_context *context) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    fail(context, PS_ERROR_RUN, "no NVIDIA driver was found; install one, or use --device cpu");
  fail(context, PS_ERROR_RUN,
       "the NVIDIA driver supports CUDA %d.%d, but this build needs %d; update it, or build with an older "
       "toolkit",
       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
}

int select_gpu(ps_context *context, int local_rank) {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary) refuse_driver(context);
  if (error == cudaErrorNoDevice || (error == cudaSuccess && count == 0))
    fail(context, PS_ERROR_RUN,
         "no GPU was found; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
  need_cuda(context, error, "list the GPUs");
  int gpu = count == 1 ? 0 : local_rank;
  if (gpu >= count)
    fail(context, PS_ERROR_RUN,
         "local rank %d has no GPU: this host shows %d; start at most that many ranks on it", local_rank,
         count);
  need_cuda(context, cudaSetDevice(gpu), "open the GPU");
  return gpu;
}

static const char *problem(cudaError_t error) {
  return error == cudaSuccess ? NULL : cudaGetErrorString(error);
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
