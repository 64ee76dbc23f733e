/* The kernels that the host has registered for its opaque ops. */
#ifndef RUNTIME_INTERPRETER_HOST_KERNELS_H
#define RUNTIME_INTERPRETER_HOST_KERNELS_H

#include "runtime/device/device.h"

/* Both only read the module's context, so any rank's thread may call them. */
bool host_supports(const device_table *table, const module *m, const op *o);
kernel host_prepare(device *d, const module *m, const op *o);

#endif
