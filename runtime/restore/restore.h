/* Loads a checkpoint of any layout into the ranks of a run. */
#ifndef RUNTIME_RESTORE_RESTORE_H
#define RUNTIME_RESTORE_RESTORE_H

#include "runtime/launch/launch.h"
#include "runtime/restore/methods.h"
#include "runtime/restore/read_plan.h"

typedef struct restore_request {
  read_request read;
  const ps_reshard_method *method;
  rank_lists groups;
  device *device;
  void *const *buffers; /* on the device, for each wanted tensor that this rank holds */
} restore_request;

/* All ranks call it together. Besides its own tensors, a rank holds one batch. */
void checkpoint_restore(const launched_rank *self, const restore_request *request);

#endif
