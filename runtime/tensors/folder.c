#include "runtime/tensors/folder.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "ir/base/writer.h"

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

/* The real path of the part that exists, and then the rest. */
static const char *resolve(arena *a, const char *path) {
  char real[PATH_MAX];
  if (realpath(path, real)) return arena_format(a, "%s", real);
  const char *parent = path_parent(a, path);
  if (strcmp(parent, path) == 0) return path;
  size_t end = strlen(path), start;
  while (end && path[end - 1] == '/') end--;
  for (start = end; start && path[start - 1] != '/';) start--;
  return path_join(a, resolve(a, parent), arena_string(a, path + start, end - start));
}

bool is_same_path(arena *a, const char *one, const char *other) {
  return strcmp(resolve(a, one), resolve(a, other)) == 0;
}

bool has_ending(const char *text, const char *ending) {
  size_t length = strlen(text), tail = strlen(ending);
  return length >= tail && strcasecmp(text + length - tail, ending) == 0;
}

void sync_path(arena *a, const char *path) {
  arena *scratch = arena_new(a);
  /* Some file systems cannot sync a folder, and need not. */
  if (fsync(open_to_read(scratch, path)) != 0 && errno != EINVAL) fail_for_file(a->context, "write", path);
  arena_free(scratch);
}

output_file *open_with_room(arena *a, const char *path, int64_t bytes) {
  output_file *file = output_open(a, path);
  struct statvfs disk;
  if (!file->temporary_path || fstatvfs(file->descriptor, &disk) != 0 || !disk.f_blocks) return file;
  double room = (double)disk.f_bfree * (double)disk.f_frsize;
  if (room < (double)bytes)
    fail(a->context, PS_ERROR_IO, "cannot write %s: it takes %s, and its disk has %s of space left", path,
         describe_bytes(a, bytes), describe_bytes(a, (int64_t)room));
  return file;
}
