#include "runtime/checkpoint/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/base/file.h"
#include "runtime/checkpoint/index.h"
#include "runtime/tensors/folder.h"

#define STEP_NAME "step-%08" PRId64
static const char DRAFT[] = ".partial", DISCARDED[] = ".removing";

static const char *step_path(arena *a, const char *shelf, int64_t step, const char *ending) {
  return path_join(a, shelf, arena_format(a, STEP_NAME "%s", step, ending));
}

/* NO_CHECKPOINT unless `name` is exactly what step_path would give. */
static int64_t step_named(const char *name, const char *ending) {
  char expected[64];
  int64_t step = strncmp(name, "step-", 5) == 0 ? strtoll(name + 5, NULL, 10) : -1;
  snprintf(expected, sizeof expected, STEP_NAME "%s", step, ending);
  return step >= 0 && strcmp(name, expected) == 0 ? step : NO_CHECKPOINT;
}

static int newest_first(const void *a, const void *b) {
  return (*(const int64_t *)a < *(const int64_t *)b) - (*(const int64_t *)a > *(const int64_t *)b);
}

/* Newest first, and ending with NO_CHECKPOINT. */
static const int64_t *list_steps(arena *a, const char *shelf) {
  folder_listing names = folder_list(a, shelf);
  int64_t *steps = arena_alloc(a, (size_t)names.count + 1, sizeof *steps);
  for (int i = 0; i < names.count; i++) steps[i] = step_named(names.items[i], "");
  steps[names.count] = NO_CHECKPOINT;
  qsort(steps, (size_t)names.count, sizeof *steps, newest_first);
  return steps;
}

static bool has_index(arena *a, const char *folder) {
  return access(path_join(a, folder, INDEX_NAME), F_OK) == 0;
}

const char *find_checkpoint(arena *a, const char *path) {
  const char *slash = strrchr(path, '/');
  if (!is_folder(path)) return strcmp(slash ? slash + 1 : path, INDEX_NAME) ? NULL : path_parent(a, path);
  if (has_index(a, path)) return path;
  int64_t newest = list_steps(a, path)[0];
  return newest == NO_CHECKPOINT ? NULL : step_path(a, path, newest, "");
}

const char *need_checkpoint(arena *a, const char *path) {
  const char *found = find_checkpoint(a, path);
  if (found) return found;
  if (access(path, F_OK) != 0) fail_for_file(a->context, "read the checkpoint", path);
  fail(a->context, PS_ERROR_INPUT, "%s is no checkpoint: expected a folder that holds %s, or step-N folders",
       path, INDEX_NAME);
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

/* It cannot fail, and leaves alone what someone else has put in the folder. */
static void remove_checkpoint(void *path) {
  int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
  if (!folder) {
    if (descriptor >= 0) close(descriptor);
    return;
  }
  for (const struct dirent *entry; (entry = readdir(folder));) {
    const char *name = entry->d_name;
    if (starts_with(name, "rank-") || starts_with(name, INDEX_NAME) || starts_with(name, PROGRAM_NAME))
      unlinkat(descriptor, name, 0);
  }
  closedir(folder);
  rmdir(path);
}

static void make_folders(arena *a, const char *path) {
  if (is_folder(path)) return;
  const char *parent = path_parent(a, path);
  if (strcmp(parent, path) != 0) make_folders(a, parent);
  if (mkdir(path, 0777) != 0 && !(errno == EEXIST && is_folder(path)))
    fail_for_file(a->context, "make the folder", path);
  sync_path(a, parent);
}

int64_t shelf_claim(arena *a, const char *shelf) {
  make_folders(a, shelf);
  if (has_index(a, shelf))
    fail(a->context, PS_ERROR_INPUT, "%s is itself one checkpoint; name the folder that is to hold them",
         shelf);
  /* A file system that has no locks gives another error, and then goes without. */
  if (flock(open_to_read(a, shelf), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail(a->context, PS_ERROR_IO, "another run is writing checkpoints to %s; stop it, or name another folder",
         shelf);
  folder_listing names = folder_list(a, shelf);
  for (int i = 0; i < names.count; i++)
    if (step_named(names.items[i], DRAFT) >= 0 || step_named(names.items[i], DISCARDED) >= 0)
      remove_checkpoint((void *)path_join(a, shelf, names.items[i]));
  return list_steps(a, shelf)[0];
}

const char *shelf_draft_path(arena *a, const char *shelf, int64_t step) {
  return step_path(a, shelf, step, DRAFT);
}

const char *shelf_begin(arena *a, const char *shelf, int64_t step) {
  const char *draft = shelf_draft_path(a, shelf, step);
  /* An earlier draft stays, emptied of our files, if it holds another's, such as a file browser's. */
  struct stat status;
  if (mkdir(draft, 0777) != 0 && !(errno == EEXIST && lstat(draft, &status) == 0 && S_ISDIR(status.st_mode)))
    fail_for_file(a->context, "make the folder", draft);
  arena_defer(a, remove_checkpoint, (void *)draft);
  return draft;
}

void shelf_publish(arena *a, const char *shelf, int64_t step) {
  const char *draft = shelf_draft_path(a, shelf, step), *published = step_path(a, shelf, step, "");
  sync_path(a, draft);
  if (rename(draft, published) != 0) fail_for_file(a->context, "write", published);
  sync_path(a, shelf);
}

void shelf_prune(arena *a, const char *shelf, int keep) {
  const int64_t *steps = list_steps(a, shelf);
  for (int i = 0; steps[i] != NO_CHECKPOINT; i++) {
    if (i < keep) continue;
    const char *old = step_path(a, shelf, steps[i], ""),
               *discarded = step_path(a, shelf, steps[i], DISCARDED);
    if (rename(old, discarded) != 0) {
      notify(a->context, PS_WARNING, (location){0}, "cannot remove the old checkpoint %s", old);
      continue;
    }
    sync_path(a, shelf);
    remove_checkpoint((void *)discarded);
  }
}
