#include "runtime/ccl/nccl_ending.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/ccl/stream_transport.h"

/* It may outlast every arena, so the last of its two threads to leave frees it. */
typedef struct ending {
  ncclComm_t handle;
  int gpu;
  atomic_bool one_has_left;
} ending;

static void *destroy(void *argument) {
  ending *e = argument;
  cudaSetDevice(e->gpu);
  ncclCommDestroy(e->handle);
  if (atomic_exchange(&e->one_has_left, true)) free(e);
  return NULL;
}

bool destroy_by_deadline(ncclComm_t finalized, double deadline) {
  ending *e = malloc(sizeof *e);
  pthread_t thread;
  if (e) *e = (ending){.handle = finalized};
  if (!e || cudaGetDevice(&e->gpu) != cudaSuccess || pthread_create(&thread, NULL, destroy, e) != 0) {
    free(e);
    return false;
  }
  for (double start = monotonic_seconds(); !e->one_has_left && monotonic_seconds() < deadline;)
    pause_polling(start);
  if (!atomic_exchange(&e->one_has_left, true)) {
    pthread_detach(thread);
    return false;
  }
  pthread_join(thread, NULL);
  free(e);
  return true;
}
