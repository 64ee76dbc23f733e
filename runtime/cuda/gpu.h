/* What the CUDA device and the NCCL transport both need of the CUDA runtime. */
#ifndef RUNTIME_CUDA_GPU_H
#define RUNTIME_CUDA_GPU_H

#include <cuda_runtime_api.h>

#include "ir/base/context.h"
#include "runtime/transport/streams.h"

/* Makes the GPU of this local rank the calling thread's, and returns its number. Where the launcher shows a
 * process only one GPU, that is the one. */
int select_gpu(ps_context *context, int local_rank);

/* `doing` completes "CUDA failed to ...". */
void need_cuda(ps_context *context, cudaError_t error, const char *doing);

/* Until `a` is freed, which then waits for all streams. */
void *allocate_on_gpu(arena *a, size_t bytes);
/* One that cudaEventElapsedTime takes, until `a` is freed. */
cudaEvent_t create_timing_event(arena *a);
/* CUDA would otherwise load it at its first launch, and may then wait for all streams. */
void load_kernel(ps_context *context, const void *function);

/* On the calling thread's GPU. */
extern const stream_table cuda_streams;

#endif
