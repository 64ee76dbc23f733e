/* The speed of messages between ranks, for profiles. */
#ifndef RUNTIME_CUDA_LINK_H
#define RUNTIME_CUDA_LINK_H

#include "runtime/device/device.h"

/* In bytes a microsecond, to the host's next GPU. A lone GPU can only be shared, so there it is within that.
 */
double time_gpu_link(device *base);

#endif
