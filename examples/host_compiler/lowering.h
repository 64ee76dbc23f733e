/* From the toy's graph to a pipesplit module, in which each op's handle is its node. */
#ifndef HOST_COMPILER_LOWERING_H
#define HOST_COMPILER_LOWERING_H

#include <pipesplit/build.h>

#include "graph.h"

/* With a `rate` above 0 the module trains; otherwise it runs forward only. */
ps_status lower(ps_context *context, graph *g, float rate, ps_module **module);

/* Lets pipesplit's runtime call the toy's kernels. */
ps_status register_kernels(ps_context *context);

#endif
