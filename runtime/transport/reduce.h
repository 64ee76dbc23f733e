/* The arithmetic of reductions, on the host. */
#ifndef RUNTIME_TRANSPORT_REDUCE_H
#define RUNTIME_TRANSPORT_REDUCE_H

#include "runtime/transport/transport.h"

/* Combines `count` elements of each source, first to last. `result` may be one of the sources. Integers wrap,
 * a NaN wins max and min, and 16-bit floats are combined as f32 and rounded once. */
void reduce_buffers(void *result, const void *const *sources, int source_count, int64_t count, dtype element,
                    ps_reduction reduction);

#endif
