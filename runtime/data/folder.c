#include "runtime/data/folder.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "ir/file.h"

bool is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_plain_file_name(const char *name) {
  return name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static void close_folder(void *folder) { closedir(folder); }

folder_listing folder_list(arena *a, const char *path) {
  arena *reading = arena_new(a);
  DIR *folder = opendir(path);
  if (!folder) fail_for_file(a->context, "read", path);
  arena_defer(reading, close_folder, folder);
  folder_listing names = {0};
  for (const struct dirent *entry; (entry = readdir(folder));) {
    if (!is_plain_file_name(entry->d_name)) continue;
    names.items = arena_grow(a, names.items, (size_t)names.count, sizeof *names.items);
    names.items[names.count++] = arena_format(a, "%s", entry->d_name);
  }
  arena_free(reading);
  return names;
}

const char *path_join(arena *a, const char *folder, const char *name) {
  if (strcmp(folder, ".") == 0) return arena_format(a, "%s", name);
  size_t length = strlen(folder);
  return arena_format(a, "%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/", name);
}

const char *path_parent(arena *a, const char *path) {
  size_t length = strlen(path);
  while (length > 1 && path[length - 1] == '/') length--;
  while (length && path[length - 1] != '/') length--;
  while (length > 1 && path[length - 1] == '/') length--;
  return length ? arena_string(a, path, length) : ".";
}
