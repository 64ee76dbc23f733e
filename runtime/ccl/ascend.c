#include "runtime/ccl/ascend.h"

#include <dlfcn.h>

#include "ir/base/context.h"

static void *open_library(ps_context *context, const char *name) {
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    fail(context, PS_ERROR_RUN, "the hccl transport needs Ascend's CANN toolkit on LD_LIBRARY_PATH: %s",
         dlerror());
  return library;
}

static void *find(ps_context *context, void *runtime, void *collectives, const char *name) {
  void *function = dlsym(name[0] == 'H' ? collectives : runtime, name);
  if (!function) fail(context, PS_ERROR_RUN, "this CANN toolkit has no %s; install a newer one", name);
  return function;
}

ascend_table load_ascend(ps_context *context) {
  void *runtime = open_library(context, "libascendcl.so"), *collectives = open_library(context, "libhccl.so");
  ascend_table table;
#define FIND(name) table.name = find(context, runtime, collectives, #name);
  ASCEND_FUNCTIONS(FIND)
#undef FIND
  return table;
}
