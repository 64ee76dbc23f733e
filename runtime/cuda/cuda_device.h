/* The CUDA device: one stream, one arena, and a workspace that all ops share. */
#ifndef RUNTIME_CUDA_CUDA_DEVICE_H
#define RUNTIME_CUDA_CUDA_DEVICE_H

#include "runtime/cuda/gpu.h"
#include "runtime/cuda/kernels/kernel.h"
#include "runtime/cuda/ledger.h"
#include "runtime/device/device.h"

/* Pinned memory that input passes through, so that copying it in does not wait for the GPU. A part is used
 * again once its event has passed, or after the host has waited for the device. */
enum { STAGING_PARTS = 8, STAGING_PART_BYTES = 4 << 20 };
typedef struct staging {
  char *memory;
  void *emptied[STAGING_PARTS]; /* events */
  int part;
  size_t used; /* of that part */
} staging;

/* Small results on their way to the host, through pinned memory. */
enum { MOST_FETCHES = 256, FETCH_BYTES = 16 };
typedef struct pending_fetch {
  void *host;
  size_t bytes;
} pending_fetch;

/* What to say when a kernel reports an index_fault. */
typedef struct index_check {
  const char *before, *after; /* the index */
} index_check;

typedef struct cuda_device {
  device base;
  int gpu;
  int most_blocks; /* in a launch: enough to keep the GPU full */
  void *blas, *blas_workspace;
  struct blas_product *products;
  ledger *ledger; /* or NULL */
  bool tf32;
  staging input;
  char *fetched;
  pending_fetch fetches[MOST_FETCHES];
  int fetch_count;
  int64_t scratch_bytes; /* the kernels' part of the workspace */
  void *scratch;
  index_fault *fault;      /* on the device */
  index_fault *fault_copy; /* pinned */
  index_check *checks;
  int check_count;
} cuda_device;

/* A copy on the device, for as long as it is open. */
const void *cuda_constant(cuda_device *d, const void *host, size_t bytes);

#endif
