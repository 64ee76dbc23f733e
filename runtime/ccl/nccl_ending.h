/* ncclCommDestroy waits for every peer on the host to call it too, even on a non-blocking communicator. */
#ifndef RUNTIME_CCL_NCCL_ENDING_H
#define RUNTIME_CCL_NCCL_ENDING_H

#include <nccl.h>
#include <stdbool.h>

/* False if it has not ended by the deadline; a thread then goes on trying. */
bool destroy_by_deadline(ncclComm_t finalized, double deadline);

#endif
