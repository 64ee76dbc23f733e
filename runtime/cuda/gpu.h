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

/* On the calling thread's GPU. */
extern const stream_table cuda_streams;

#endif
