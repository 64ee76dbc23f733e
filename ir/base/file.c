#include "ir/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/base/limits.h"
#include "ir/base/writer.h"

void fail_for_file(ps_context *context, const char *verb, const char *path) {
  char cause[128] = "unknown error";
  strerror_r(errno, cause, sizeof cause);
  fail(context, PS_ERROR_IO, "cannot %s %s: %s", verb, path, cause);
}

static void check_size(ps_context *context, const char *name, uint64_t length) {
  if (length > MAX_TEXT_BYTES) fail(context, PS_ERROR_INPUT, "%s is past the limit of 2 GiB of text", name);
}

static char *from_utf16(arena *a, const char *name, char *bytes, size_t *length) {
  size_t room = *length / 2 * 3, left = room;
  char *converted = arena_alloc(a, room + 1, 1), *out = converted;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  bool opened = (intptr_t)converter != -1;
  bool done = opened && iconv(converter, &bytes, length, &out, &left) != (size_t)-1;
  if (opened) iconv_close(converter);
  if (!done) fail(a->context, PS_ERROR_INPUT, "%s is not valid UTF-16; save it as UTF-8", name);
  *length = room - left;
  return converted;
}

/* `bytes` belongs to the arena and has room for a final NUL. */
static const source *adopt(arena *a, const char *name, char *bytes, size_t length) {
  if (length >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2)))
    bytes = from_utf16(a, name, bytes, &length);
  if (length >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3)) bytes += 3, length -= 3;
  bytes[length] = '\0';
  source *text = arena_alloc(a, 1, sizeof *text);
  *text = (source){arena_string(a, name, strlen(name)), bytes, length};
  for (char *at = bytes; (at = strchr(at, '\r')); at++)
    if (at[1] != '\n') *at = '\n';
  if (strlen(bytes) < length) {
    location where = location_of_offset(text, strlen(bytes));
    text->text = NULL;
    fail_at(a->context, where, "this file holds a NUL byte, so it is not text; it must be saved as UTF-8");
  }
  return text;
}

const source *source_from_bytes(arena *a, const char *name, const char *bytes, size_t length) {
  check_size(a->context, name, length);
  return adopt(a, name, arena_string(a, bytes, length), length);
}

static void close_descriptor(void *descriptor) { close((int)(intptr_t)descriptor); }

int keep_open(arena *a, int descriptor) {
  if (descriptor >= 0) arena_defer(a, close_descriptor, (void *)(intptr_t)descriptor);
  return descriptor;
}

int open_to_read(arena *a, const char *path) {
  int descriptor = keep_open(a, open(path, O_RDONLY | O_CLOEXEC));
  if (descriptor < 0) fail_for_file(a->context, "read", path);
  return descriptor;
}

/* `known` is how much text there is, at least. */
static char *make_room(arena *a, const char *path, char *bytes, size_t old_room, size_t room, size_t known) {
  char *moved = NULL;
  trap t;
  if (QUIET_TRAP(a->context, &t)) moved = arena_resize(a, bytes, old_room, room);
  if (trap_close(&t) == PS_OK) return moved;
  fail(a->context, PS_ERROR_MEMORY,
       "out of memory: %s holds %s%s of text; the limit is 2 GiB, or the memory that this process may use",
       path, bytes ? "at least " : "", describe_bytes(a, (int64_t)known));
}

const source *source_read(arena *a, const char *path) {
  arena *open_file = arena_new(a);
  int descriptor = open_to_read(open_file, path);
  struct stat status;
  if (fstat(descriptor, &status) != 0) fail_for_file(a->context, "read", path);
  check_size(a->context, path, (uint64_t)status.st_size);
  size_t capacity = (size_t)status.st_size + 4096, length = 0;
  char *bytes = make_room(a, path, NULL, 0, capacity, (size_t)status.st_size);
  for (;;) {
    ssize_t got = read(descriptor, bytes + length, capacity - length - 1);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_for_file(a->context, "read", path);
    length += (size_t)got;
    check_size(a->context, path, length);
    /* Two NULs in a row are neither UTF-8 nor UTF-16 text: stop, lest it be an endless device. */
    if (got == 0 || (length >= 4 && !memcmp(bytes + length - 4, "\0\0\0\0", 4))) break;
    if (length + 1 < capacity) continue;
    bytes = make_room(a, path, bytes, capacity, 2 * capacity, length);
    capacity *= 2;
  }
  arena_free(open_file);
  return adopt(a, path, bytes, length);
}
