/* Modules loaded on demand, so that one build runs with or without MPI or CUDA. */
#ifndef RUNTIME_SYSTEM_LOAD_MODULE_H
#define RUNTIME_SYSTEM_LOAD_MODULE_H

#include "ir/base/context.h"

/* Each module says this once. It shares structs with the library, so only the same version will do. */
#define DEFINE_MODULE_VERSION PS_API const char pipesplit_module_version[] = PIPESPLIT_VERSION

/* The address of `symbol` in pipesplit-NAME.so. The module is looked for in $PIPESPLIT_MODULE_PATH, beside
 * the file that holds this library, and in lib/pipesplit of that file's prefix. It is never unloaded, since
 * MPI and CUDA leave handlers behind. `remedy` ends the message when there is none. */
const void *load_module(arena *a, const char *name, const char *symbol, const char *remedy);

#endif
