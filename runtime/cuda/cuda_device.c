#include "runtime/cuda/cuda_device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/blas.h"
#include "runtime/cuda/link.h"
#include "runtime/cuda/ops.h"
#include "runtime/system/load_module.h"

enum { OLDEST_GPU_MAJOR = 8, BLOCKS_PER_MULTIPROCESSOR = 64 };

DEFINE_MODULE_VERSION;
PS_API extern const device_table pipesplit_cuda_device;

static ps_context *context_of(const cuda_device *d) { return d->base.arena->context; }

static void need(const cuda_device *d, const char *problem, const char *doing) {
  if (problem) fail(context_of(d), PS_ERROR_RUN, "CUDA failed to %s: %s", doing, problem);
}

/* Each of these waits for the work that may still use what it frees. */
static void free_pinned_memory(void *memory) { cudaFreeHost(memory); }
static void finish_stream(void *stream) { cudaStreamSynchronize(stream); }

static void *allocate_pinned(cuda_device *d, size_t bytes) {
  void *memory = NULL;
  need_cuda(context_of(d), cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), "pin host memory");
  arena_defer(d->base.arena, free_pinned_memory, memory);
  return memory;
}

static bool wants_tf32(ps_context *context) {
  const char *setting = getenv("PIPESPLIT_TF32");
  if (!setting || !*setting || strcmp(setting, "0") == 0) return false;
  if (strcmp(setting, "1") != 0)
    fail(context, PS_ERROR_INPUT, "PIPESPLIT_TF32 is \"%.40s\", but must be 0 or 1", setting);
  return true;
}

/* cuBLAS promises the same bits for one version, architecture and count of multiprocessors. */
static void describe_gpu(cuda_device *d) {
  struct cudaDeviceProp gpu;
  need_cuda(context_of(d), cudaGetDeviceProperties(&gpu, d->gpu), "describe the GPU");
  if (gpu.major < OLDEST_GPU_MAJOR)
    fail(context_of(d), PS_ERROR_RUN, "GPU %d (%s) has compute capability %d.%d, but %d.0 or later is needed",
         d->gpu, gpu.name, gpu.major, gpu.minor, OLDEST_GPU_MAJOR);
  d->most_blocks = BLOCKS_PER_MULTIPROCESSOR * gpu.multiProcessorCount;
  d->base.kind = arena_format(d->base.arena, "%s, sm_%d%d, %d multiprocessors, CUDA %d.%d, cuBLAS %s%s",
                              gpu.name, gpu.major, gpu.minor, gpu.multiProcessorCount, CUDART_VERSION / 1000,
                              CUDART_VERSION % 1000 / 10, blas_version(d), d->tf32 ? ", TF32" : "");
}

static void open_staging(cuda_device *d) {
  d->input.memory = allocate_pinned(d, (size_t)STAGING_PARTS * STAGING_PART_BYTES);
  for (int part = 0; part < STAGING_PARTS; part++) {
    need(d, cuda_streams.create_event(&d->input.emptied[part]), "create an event");
    arena_defer(d->base.arena, cuda_streams.destroy_event, d->input.emptied[part]);
  }
}

static device *open_device(arena *a, int ordinal, int threads) {
  (void)threads;
  cuda_device *d = arena_alloc(a, 1, sizeof *d);
  d->base = (device){.table = &pipesplit_cuda_device, .arena = a, .workspace_bytes = BLAS_WORKSPACE_BYTES};
  d->tf32 = wants_tf32(a->context);
  d->gpu = select_gpu(a->context, ordinal);
  describe_gpu(d);
  need(d, cuda_streams.create_stream(&d->base.stream), "create a stream");
  arena_defer(a, cuda_streams.destroy_stream, d->base.stream);
  d->ledger = ledger_open(a, d->base.stream);
  open_blas(d);
  open_staging(d);
  d->fetched = allocate_pinned(d, MOST_FETCHES * FETCH_BYTES);
  d->fault_copy = allocate_pinned(d, sizeof *d->fault_copy);
  d->fault = (index_fault *)cuda_constant(d, &(index_fault){0}, sizeof *d->fault);
  return &d->base;
}

static kernel prepare(device *base, const module *m, const op *o) {
  cuda_device *d = (cuda_device *)base;
  kernel prepared = cuda_prepare(d, m, o);
  base->workspace_bytes = BLAS_WORKSPACE_BYTES + d->scratch_bytes;
  return prepared;
}

/* One allocation: | cuBLAS's workspace | the kernels' | the arena | */
static void *start(device *base, int64_t bytes) {
  cuda_device *d = (cuda_device *)base;
  size_t before = (size_t)(base->workspace_bytes + BLAS_ALIGNMENT - 1) / BLAS_ALIGNMENT * BLAS_ALIGNMENT;
  size_t warming = BLAS_WORKSPACE_BYTES + (size_t)blas_warming_bytes(d);
  char *memory =
      allocate_on_gpu(base->arena, before + (size_t)bytes > warming ? before + (size_t)bytes : warming);
  arena_defer(base->arena, finish_stream, base->stream);
  d->scratch = memory + BLAS_WORKSPACE_BYTES;
  d->blas_workspace = memory;
  warm_up_blas(d, d->scratch);
  if (bytes)
    need_cuda(context_of(d), cudaMemsetAsync(memory + before, 0, (size_t)bytes, base->stream),
              "clear memory");
  /* The threads transport and users' own streams may touch the arena without following this stream. */
  need_cuda(context_of(d), cudaStreamSynchronize(base->stream), "clear memory");
  return memory + before;
}

/* This waits only when the GPU is a whole ring of input behind the host. */
static void next_staging_part(cuda_device *d) {
  staging *ring = &d->input;
  need(d, cuda_streams.record(ring->emptied[ring->part], d->base.stream), "record an event");
  ring->part = (ring->part + 1) % STAGING_PARTS;
  ring->used = 0;
  need_cuda(context_of(d), cudaEventSynchronize(ring->emptied[ring->part]), "copy to the GPU");
}

static void copy_in(device *base, void *buffer, const void *host, size_t bytes) {
  cuda_device *d = (cuda_device *)base;
  staging *ring = &d->input;
  for (size_t done = 0; done < bytes;) {
    if (ring->used == STAGING_PART_BYTES) next_staging_part(d);
    size_t room = STAGING_PART_BYTES - ring->used, length = bytes - done < room ? bytes - done : room;
    char *staged = ring->memory + (size_t)ring->part * STAGING_PART_BYTES + ring->used;
    memcpy(staged, (const char *)host + done, length);
    need(d, cuda_streams.copy((char *)buffer + done, staged, length, base->stream), "copy to the GPU");
    ring->used += (length + 63) / 64 * 64;
    done += length;
  }
}

const void *cuda_constant(cuda_device *d, const void *host, size_t bytes) {
  void *constant = allocate_on_gpu(d->base.arena, bytes);
  copy_in(&d->base, constant, host, bytes);
  return constant;
}

static noreturn void report_fault(cuda_device *d) {
  const index_check *check = &d->checks[d->fault_copy->check - 1];
  need_cuda(context_of(d), cudaMemsetAsync(d->fault, 0, sizeof *d->fault, d->base.stream), "clear memory");
  fail(context_of(d), PS_ERROR_RUN, "%s %" PRId64 "%s", check->before, d->fault_copy->index, check->after);
}

static void synchronize(device *base) {
  cuda_device *d = (cuda_device *)base;
  need(d, cuda_streams.copy(d->fault_copy, d->fault, sizeof *d->fault, base->stream), "finish its work");
  need_cuda(context_of(d), cudaStreamSynchronize(base->stream), "finish its work");
  d->input.used = 0;
  for (; d->fetch_count; d->fetch_count--) {
    int i = d->fetch_count - 1;
    memcpy(d->fetches[i].host, d->fetched + i * FETCH_BYTES, d->fetches[i].bytes);
  }
  if (d->fault_copy->check) report_fault(d);
}

static void copy_out(device *base, void *host, const void *buffer, size_t bytes) {
  if (bytes)
    need((cuda_device *)base, cuda_streams.copy(host, buffer, bytes, base->stream), "copy from the GPU");
  synchronize(base);
}

static void fetch(device *base, void *host, const void *buffer, size_t bytes) {
  cuda_device *d = (cuda_device *)base;
  if (bytes > FETCH_BYTES || d->fetch_count == MOST_FETCHES) {
    copy_out(base, host, buffer, bytes);
    return;
  }
  need(d, cuda_streams.copy(d->fetched + d->fetch_count * FETCH_BYTES, buffer, bytes, base->stream),
       "copy from the GPU");
  d->fetches[d->fetch_count++] = (pending_fetch){host, bytes};
}

const device_table pipesplit_cuda_device = {
    .name = "cuda",
    .supports = cuda_supports,
    .open = open_device,
    .prepare = prepare,
    .join_updates = join_updates,
    .start = start,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .fetch = fetch,
    .time_link = time_gpu_link,
    .synchronize = synchronize,
    .streams = &cuda_streams,
};
