#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for O_TMPFILE */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/base/file.h"

enum { PAUSE_MILLISECONDS = 20 };

static void discard(void *resource) {
  output_file *file = resource;
  if (file->descriptor >= 0) close(file->descriptor);
  if (file->temporary_path && !file->link_source) unlink(file->temporary_path);
}

/* A file with no name vanishes with its process, however that ends. Not every file system has them, and
 * giving one a name needs /proc. */
static void trade_for_nameless(output_file *file) {
  enum { ROOM = 32 };
  const char *path = file->final_path, *slash = strrchr(path, '/');
  const char *folder = slash ? arena_string(file->arena, path, (size_t)(slash - path) + 1) : ".";
  char *link_source = arena_alloc(file->arena, ROOM, 1);
  int descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return;
  snprintf(link_source, ROOM, "/proc/self/fd/%d", descriptor);
  if (access(link_source, F_OK) != 0) {
    close(descriptor);
    return;
  }
  discard(file);
  file->descriptor = descriptor;
  file->link_source = link_source;
}

/* The temporary name is always tried, so that one that will not do is refused before the work. */
static void open_temporary(output_file *file) {
  /* Follow a symbolic link, so that the file behind it is replaced and the link stays. */
  char resolved[PATH_MAX];
  file->final_path = arena_format(file->arena, "%s", realpath(file->path, resolved) ? resolved : file->path);
  for (int attempt = 0; attempt < 1000; attempt++) {
    const char *name = arena_format(file->arena, "%s.%ld-%d.tmp", file->final_path, (long)getpid(), attempt);
    file->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor >= 0) file->temporary_path = name;
    if (file->descriptor >= 0 || errno != EEXIST) break;
  }
  if (file->descriptor >= 0) trade_for_nameless(file);
}

/* Waits a little: for room in the pipe, if that is open. A rank never blocks, since its run must join it. */
static void await_reader(const output_file *file) {
  ps_context *context = file->arena->context;
  if (context->stopped && atomic_load(context->stopped))
    fail(context, PS_ERROR_IO, "cannot write %s: the run has stopped", file->path);
  poll(&(struct pollfd){.fd = file->descriptor, .events = POLLOUT}, 1, PAUSE_MILLISECONDS);
}

/* Outside a run, opening blocks, so that a signal can end the wait. */
static void open_directly(output_file *file, bool is_pipe) {
  int flags = O_WRONLY | O_CLOEXEC | (file->arena->context->stopped ? O_NONBLOCK : 0);
  while ((file->descriptor = open(file->path, flags)) < 0 && is_pipe && errno == ENXIO) await_reader(file);
}

/* The descriptor that /dev/stdout, /dev/fd/N or a link to one stands for, or -1. */
static int descriptor_behind(arena *a, const char *path) {
  enum { MOST_LINKS = 40 };
  char own[PATH_MAX], folder[PATH_MAX], target[PATH_MAX];
  if (!realpath("/proc/self/fd", own)) return -1;
  for (int links = 0; links < MOST_LINKS; links++) {
    ssize_t length = readlink(path, target, sizeof target - 1);
    const char *slash = strrchr(path, '/');
    if (length < 0 || !realpath(slash ? arena_string(a, path, (size_t)(slash - path) + 1) : ".", folder))
      break;
    if (strcmp(folder, own) == 0) return (int)strtol(slash ? slash + 1 : path, NULL, 10);
    target[length] = 0;
    path = target[0] == '/' ? arena_format(a, "%s", target) : arena_format(a, "%s/%s", folder, target);
  }
  return -1;
}

output_file *output_open(arena *a, const char *path) {
  output_file *file = arena_alloc(a, 1, sizeof *file);
  *file = (output_file){.arena = a, .path = arena_format(a, "%s", path), .descriptor = -1};
  arena_defer(a, discard, file);
  struct stat status;
  bool exists = stat(path, &status) == 0;
  int shared = descriptor_behind(a, path);
  if (exists && !S_ISREG(status.st_mode))
    open_directly(file, S_ISFIFO(status.st_mode));
  else if (shared >= 0)
    file->descriptor = fcntl(shared, F_DUPFD_CLOEXEC, 0);
  else
    open_temporary(file);
  if (file->descriptor < 0) fail_for_file(a->context, "write", path);
  if (exists && file->temporary_path) fchmod(file->descriptor, status.st_mode & 0777);
  return file;
}

/* Giving a file up returns its space at once, which the results that matter more may need. */
static void lose(output_file *file) {
  if (!file->may_be_lost) fail_for_file(file->arena->context, "write", file->path);
  file->loss = errno;
  discard(file);
  file->descriptor = -1;
  file->temporary_path = NULL;
  notify(file->arena->context, PS_WARNING, (location){0}, "cannot write %s; going on without it", file->path);
}

bool output_can_seek(const output_file *file) {
  return lseek(file->descriptor, 0, SEEK_CUR) == 0 && !(fcntl(file->descriptor, F_GETFL) & O_APPEND);
}

void output_seek(output_file *file, int64_t offset) {
  if (!file->loss && lseek(file->descriptor, offset, SEEK_SET) < 0) lose(file);
}

void output_write(output_file *file, const void *bytes, size_t length) {
  for (size_t done = 0; done < length && !file->loss;) {
    ssize_t wrote = write(file->descriptor, (const char *)bytes + done, length - done);
    if (wrote >= 0)
      done += (size_t)wrote;
    else if (errno == EAGAIN)
      await_reader(file);
    else if (errno != EINTR)
      lose(file);
  }
}

void output_commit(output_file *file) {
  ps_context *context = file->arena->context;
  errno = file->loss;
  if (file->loss) fail_for_file(context, "write", file->path);
  if (file->temporary_path && fsync(file->descriptor) != 0) fail_for_file(context, "write", file->path);
  /* A link cannot replace a file, so it goes by way of the temporary name. */
  if (file->temporary_path && file->link_source &&
      linkat(AT_FDCWD, file->link_source, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW) != 0)
    fail_for_file(context, "write", file->path);
  file->link_source = NULL;
  int closed = close(file->descriptor);
  file->descriptor = -1;
  if (closed != 0 || (file->temporary_path && rename(file->temporary_path, file->final_path) != 0))
    fail_for_file(context, "write", file->path);
  file->temporary_path = NULL;
}
