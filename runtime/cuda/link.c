#include "runtime/cuda/link.h"

#include "runtime/cuda/cuda_device.h"

enum { MESSAGE_BYTES = 64 << 20, ROUNDS = 4 }; /* more than a GPU's cache holds */

/* Without direct access, the copy goes through the host, as NCCL's would. */
static void allow_direct_access(ps_context *context, int from, int to) {
  int is_possible = 0;
  if (from != to) need_cuda(context, cudaDeviceCanAccessPeer(&is_possible, from, to), "reach another GPU");
  cudaError_t error = is_possible ? cudaDeviceEnablePeerAccess(to, 0) : cudaSuccess;
  if (error != cudaErrorPeerAccessAlreadyEnabled) need_cuda(context, error, "reach another GPU");
}

double time_gpu_link(device *base) {
  const cuda_device *d = (cuda_device *)base;
  ps_context *context = base->arena->context;
  arena *a = arena_new(base->arena);
  int count = 0;
  need_cuda(context, cudaGetDeviceCount(&count), "list the GPUs");
  int next = (d->gpu + 1) % count;
  need_cuda(context, cudaSetDevice(next), "open another GPU");
  void *to = allocate_on_gpu(a, MESSAGE_BYTES);
  need_cuda(context, cudaSetDevice(d->gpu), "open the GPU");
  void *from = allocate_on_gpu(a, MESSAGE_BYTES);
  allow_direct_access(context, d->gpu, next);
  cudaEvent_t start = create_timing_event(a), end = create_timing_event(a);
  for (int round = 0; round <= ROUNDS; round++) {
    need_cuda(context, cudaMemcpyPeerAsync(to, next, from, d->gpu, MESSAGE_BYTES, base->stream),
              "copy to another GPU");
    need_cuda(context, cudaEventRecord(round ? end : start, base->stream), "record an event");
  }
  float milliseconds = 0;
  need_cuda(context, cudaEventSynchronize(end), "copy to another GPU");
  need_cuda(context, cudaEventElapsedTime(&milliseconds, start, end), "read a time");
  arena_free(a);
  return (double)ROUNDS * MESSAGE_BYTES / (1e3 * milliseconds);
}
