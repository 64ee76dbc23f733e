#include "runtime/ccl/own_gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "ir/base/name_map.h"
#include "runtime/cuda/gpu.h"

typedef struct gpu_name {
  char text[400];
} gpu_name;

/* The number of a GPU depends on what its process is shown, so it goes by the id that nvidia-smi lists. */
static gpu_name name_gpu(ps_context *context) {
  int number = 0;
  struct cudaDeviceProp gpu;
  need_cuda(context, cudaGetDevice(&number), "describe the GPU");
  need_cuda(context, cudaGetDeviceProperties(&gpu, number), "describe the GPU");
  char id[40], host[100] = "", *end = id;
  for (int i = 0; i < 16; i++)
    end += snprintf(end, 4, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x",
                    (unsigned char)gpu.uuid.bytes[i]);
  gethostname(host, sizeof host - 1);
  const char *posed_as = getenv("NCCL_HOSTID");
  gpu_name name = {""};
  snprintf(name.text, sizeof name.text, "GPU-%s (%.100s) of the host %.200s", id, gpu.name,
           posed_as ? posed_as : host);
  return name;
}

void require_own_gpus(arena *a, const transport_host *host) {
  a = arena_new(a);
  name_map users = {.arena = a};
  gpu_name name = name_gpu(a->context);
  if (host->rank)
    host->share(host, arena_format(a, "gpu-of-%d", host->rank), (const int[]){host->rank, 0}, &name,
                sizeof name);
  for (int rank = 0; host->rank == 0 && rank < host->size; rank++) {
    if (rank)
      host->share(host, arena_format(a, "gpu-of-%d", rank), (const int[]){rank, 0}, &name, sizeof name);
    int first = name_map_add(&users, arena_format(a, "%.399s", name.text), rank);
    if (first != rank)
      fail(a->context, PS_ERROR_RUN,
           "ranks %d and %d are both on %.399s, but with NCCL each rank needs a GPU of its own; check "
           "LOCAL_RANK and "
           "CUDA_VISIBLE_DEVICES, or share one with --transport threads",
           first, rank, name.text);
  }
  arena_free(a);
}
