#include "tools/cli/checkpoint_paths.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char INDEX[] = "/index.json";

/* As realpath, but the path's last parts need not exist. */
static bool resolve(const char *path, char resolved[PATH_MAX]) {
  if (!realpath(path[0] == '/' ? "/" : ".", resolved)) return false;
  for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
    char longer[PATH_MAX];
    int length = (int)strcspn(path, "/");
    if (snprintf(longer, sizeof longer, "%s/%.*s", resolved, length, path) >= PATH_MAX) return false;
    bool is_dot = length == 1 && path[0] == '.';
    if (!is_dot && !realpath(longer, resolved)) memcpy(resolved, longer, strlen(longer) + 1);
    path += length;
  }
  return true;
}

static bool is_in_step_folder(const char *rest) {
  if (strncmp(rest, "/step-", strlen("/step-")) != 0) return false;
  rest += strlen("/step-");
  rest += strspn(rest, "0123456789");
  return !*rest || strchr(rest, '/');
}

bool is_in_checkpoint(const char *path, const char *checkpoints) {
  char file[PATH_MAX], folder[PATH_MAX], index[PATH_MAX + sizeof INDEX];
  if (!path || !checkpoints || !resolve(path, file) || !resolve(checkpoints, folder)) return false;
  char *name = strrchr(folder, '/');
  if (name && strcmp(name, INDEX) == 0) *name = 0;
  size_t length = strlen(folder);
  if (strncmp(file, folder, length) != 0 || file[length] != '/') return false;
  snprintf(index, sizeof index, "%s%s", folder, INDEX);
  return access(index, F_OK) == 0 || strcmp(file, index) == 0 || is_in_step_folder(file + length);
}
