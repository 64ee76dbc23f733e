#include "runtime/device/device.h"

#include <strings.h>

#include "runtime/cpu/device.h"
#include "runtime/system/load_module.h"

const device_table *device_table_named(arena *a, const char *name) {
  if (strcasecmp(name, "cpu") == 0) return &cpu_device_table;
  if (strcasecmp(name, "cuda") == 0)
    return load_module(a, "cuda", "pipesplit_cuda_device",
                       "build pipesplit with the CUDA toolkit installed, or use --device cpu");
  fail(a->context, PS_ERROR_USAGE, "there is no device \"%.100s\"; use cpu or cuda", name);
}
