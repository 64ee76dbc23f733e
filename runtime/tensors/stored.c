#include "runtime/tensors/stored.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/tensors/folder.h"

enum { MAX_PIPED_BYTES = 1 << 28, CONVERSION_BYTES = 1 << 15, NAMES_SHOWN = 5 };

static void drain_pipe(arena *a, byte_source *from) {
  size_t capacity = 1 << 16;
  char *bytes = arena_resize(a, NULL, 0, capacity);
  for (ssize_t got = 1; got; from->size += got) {
    if ((size_t)from->size == capacity) {
      if (capacity >= MAX_PIPED_BYTES)
        fail(a->context, PS_ERROR_INPUT, "%s is past the limit of 256 MiB for a pipe; save it as a file",
             from->name);
      bytes = arena_resize(a, bytes, capacity, 2 * capacity);
      capacity *= 2;
    }
    got = read(from->descriptor, bytes + from->size, capacity - (size_t)from->size);
    if (got < 0) fail_for_file(a->context, "read", from->name);
  }
  from->memory = bytes;
}

const byte_source *byte_source_open(arena *a, const char *path) {
  byte_source *from = arena_alloc(a, 1, sizeof *from);
  from->name = arena_format(a, "%s", path);
  from->descriptor = open_to_read(a, path);
  struct stat status;
  if (fstat(from->descriptor, &status) != 0) fail_for_file(a->context, "read", path);
  if (S_ISREG(status.st_mode))
    from->size = status.st_size;
  else
    drain_pipe(a, from);
  return from;
}

void byte_source_read(ps_context *context, const byte_source *from, int64_t offset, void *out,
                      int64_t bytes) {
  if (from->memory) {
    memcpy(out, from->memory + offset, (size_t)bytes);
    return;
  }
  for (int64_t done = 0; done < bytes;) {
    ssize_t got = pread(from->descriptor, (char *)out + done, (size_t)(bytes - done), offset + done);
    if (got < 0 && errno != EINTR) fail_for_file(context, "read", from->name);
    if (got == 0) fail(context, PS_ERROR_IO, "%s was cut short while it was being read", from->name);
    if (got > 0) done += got;
  }
}

int64_t stored_set_shape(stored_tensor *t, const int64_t *dims, int rank) {
  type counted = {.dtype = DTYPE_U8, .rank = rank};
  for (int i = 0; i < rank; i++) counted.dims[i] = dims[i];
  t->whole = box_whole(&counted);
  int64_t count = type_count(&counted);
  return count < 0 ? -1 : (count * t->encoding->bits + 7) / 8;
}

const char *describe_stored(arena *a, const stored_tensor *t) {
  writer out = {.arena = a};
  write_format(&out, "%s[", t->encoding->name);
  for (int i = 0; i < t->whole.rank; i++) write_format(&out, "%s%" PRId64, i ? ", " : "", t->whole.shape[i]);
  write_text(&out, "]");
  return writer_text(&out);
}

void stored_read(ps_context *context, const stored_tensor *t, int64_t first, int64_t count, dtype to,
                 void *out) {
  int size = t->encoding->bits / 8;
  if (t->encoding->dtype == to && to != DTYPE_BOOL) { /* kernels count on booleans being 0 or 1 */
    byte_source_read(context, t->source, t->start + first * size, out, count * size);
    return;
  }
  char raw[CONVERSION_BYTES];
  for (int64_t done = 0, part; done < count; done += part) {
    part = count - done < CONVERSION_BYTES / size ? count - done : CONVERSION_BYTES / size;
    byte_source_read(context, t->source, t->start + (first + done) * size, raw, part * size);
    int64_t fitted = encoding_convert(t->encoding, raw, to, (char *)out + done * dtype_size(to), part);
    if (fitted < part)
      fail(context, PS_ERROR_INPUT, "%s: element %" PRId64 " of %s does not fit in %s", t->source->name,
           first + done + fitted, t->name, dtype_name(to));
  }
}

void stored_read_box(ps_context *context, const stored_tensor *t, const box *part, dtype to, void *out) {
  box_runs runs = box_runs_in(&t->whole, part);
  for (int64_t i = 0; i < runs.count; i++)
    stored_read(context, t, box_locate(&t->whole, part, i * runs.length), runs.length, to,
                (char *)out + i * runs.length * dtype_size(to));
}

tensor_set *tensor_set_new(arena *a, const char *name) {
  tensor_set *set = arena_alloc(a, 1, sizeof *set);
  *set = (tensor_set){.name = arena_format(a, "%s", name), .by_name = {.arena = a}};
  return set;
}

void tensor_set_add(tensor_set *set, const stored_tensor *t) {
  arena *a = set->by_name.arena;
  stored_tensor added = *t;
  added.name = arena_string(a, t->name, strlen(t->name));
  if (name_map_add(&set->by_name, added.name, set->count) != set->count)
    fail(a->context, PS_ERROR_INPUT, "%s: there are two tensors named %.200s; keep one", set->name, t->name);
  set->items = arena_grow(a, set->items, (size_t)set->count, sizeof *set->items);
  set->items[set->count++] = added;
}

const stored_tensor *tensor_set_find(const tensor_set *set, const char *name) {
  int index = set ? name_map_get(&set->by_name, name) : -1;
  return index < 0 ? NULL : &set->items[index];
}

const char *tensor_set_others(arena *a, const tensor_set *set, const name_map *known) {
  writer out = {.arena = a};
  int found = 0;
  for (int i = 0; i < set->count; i++) {
    if (known && name_map_get(known, set->items[i].name) >= 0) continue;
    if (found++ < NAMES_SHOWN) write_format(&out, "%s%.200s", found > 1 ? ", " : "", set->items[i].name);
  }
  if (found > NAMES_SHOWN) write_format(&out, " and %d more", found - NAMES_SHOWN);
  return found ? writer_text(&out) : NULL;
}
