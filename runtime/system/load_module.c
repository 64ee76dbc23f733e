#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for dladdr1 */
#include "runtime/system/load_module.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *own_folder(arena *a) {
  static const char anchor = 0;
  Dl_info info;
  struct link_map *object = NULL;
  bool in_library = dladdr1(&anchor, &info, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0];
  char path[PATH_MAX];
  if (!realpath(in_library ? object->l_name : "/proc/self/exe", path)) return NULL;
  return arena_string(a, path, (size_t)(strrchr(path, '/') - path));
}

const void *load_module(arena *a, const char *name, const char *symbol, const char *remedy) {
  const char *own = own_folder(a);
  const char *folders[] = {secure_getenv("PIPESPLIT_MODULE_PATH"), own,
                           own ? arena_format(a, "%s/pipesplit", own) : NULL,
                           own ? arena_format(a, "%s/" MODULES_FROM_PROGRAM, own) : NULL};
  for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
    if (!folders[i]) continue;
    const char *path = arena_format(a, "%s/pipesplit-%s.so", folders[i], name);
    if (access(path, F_OK) != 0) continue;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const void *address = library ? dlsym(library, symbol) : NULL;
    if (!address) fail(a->context, PS_ERROR_RUN, "cannot load the %s module: %s", name, dlerror());
    const char *version = dlsym(library, "pipesplit_module_version");
    if (!version || strcmp(version, PIPESPLIT_VERSION) != 0)
      fail(a->context, PS_ERROR_RUN,
           "%s is from %s%.40s, but this is pipesplit " PIPESPLIT_VERSION "; build and install them together",
           path, version ? "pipesplit " : "an earlier build", version ? version : "");
    return address;
  }
  fail(a->context, PS_ERROR_RUN, "this build has no %s module; %s", name, remedy);
}
