#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "ir/base/file.h"
#include "ir/base/json.h"
#include "runtime/checkpoint/index.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/safetensors.h"

typedef struct index_reader {
  arena *arena;
  const json_document *document;
  checkpoint *result;
  name_map file_numbers;
  const sharded_tensor **latest_in_file;
} index_reader;

const sharded_tensor *checkpoint_tensor(const checkpoint *c, const char *name) {
  int index = name_map_get(&c->by_name, name);
  return index < 0 ? NULL : &c->tensors[index];
}

static const cJSON *need_object(const json_document *d, const char *key) {
  const cJSON *object = json_need(d, d->root, key);
  if (!cJSON_IsObject(object)) json_fail(d, object, "\"%s\" must be an object", key);
  return object;
}

static uint64_t read_digits(const json_document *d, const cJSON *item, int base) {
  const char *text = json_string(d, item);
  errno = 0;
  uint64_t number = strtoull(text, NULL, base);
  if (errno || !text[0] || text[strspn(text, base == 16 ? "0123456789abcdefABCDEF" : "0123456789")])
    json_fail(d, item, "\"%s\" must be a 64-bit number in base %d", item->string, base);
  return number;
}

static int read_numbers(const json_document *d, const cJSON *object, const char *key, int64_t *numbers) {
  const cJSON *list = json_list(d, json_need(d, object, key));
  int count = 0;
  for (const cJSON *item = list->child; item; item = item->next) {
    if (count == MAX_RANK) json_fail(d, list, "a tensor has at most %d axes", MAX_RANK);
    numbers[count++] = json_int(d, item, 0, MAX_TENSOR_BYTES);
  }
  return count;
}

static shard read_shard(const index_reader *r, const cJSON *entry, const sharded_tensor *t) {
  const json_document *d = r->document;
  shard s = {.checksum = read_digits(d, json_need(d, entry, "checksum"), 16)};
  const cJSON *file = json_need(d, entry, "file");
  s.file = name_map_get(&r->file_numbers, json_string(d, file));
  if (s.file < 0) json_fail(d, file, "this file is not among \"files\"");
  s.part.rank = read_numbers(d, entry, "shape", s.part.shape);
  box whole = box_whole(&t->whole), shared;
  if (read_numbers(d, entry, "offset", s.part.offset) != whole.rank || s.part.rank != whole.rank ||
      !box_intersect(&whole, &s.part, &shared) || !box_equal(&shared, &s.part))
    json_fail(d, entry, "this shard is empty, or does not lie within %.200s", t->name);
  if (r->latest_in_file[s.file] == t)
    json_fail(d, entry, "this shard of %.200s overlaps another, or shares its file", t->name);
  r->latest_in_file[s.file] = t;
  return s;
}

static uint64_t hash_of_cut(int axis, int64_t position) {
  int64_t cut[] = {axis, position};
  uint64_t hash = name_hash((const char *)cut, sizeof cut);
  return (hash ^ hash >> 29) * UINT64_C(0xbf58476d1ce4e5b9) ^ hash >> 32;
}

/* The box's volume, if each axis is stretched at random between every two positions. Shards that cover each
 * element once add up to the whole, and others all but never do; so no two shards need be compared. */
static uint64_t stretched_volume(const box *b) {
  uint64_t volume = 1;
  for (int i = 0; i < b->rank; i++)
    volume *= hash_of_cut(i, b->offset[i] + b->shape[i]) - hash_of_cut(i, b->offset[i]);
  return volume;
}

static void read_shards(const index_reader *r, const cJSON *entry, sharded_tensor *t) {
  const json_document *d = r->document;
  const cJSON *list = json_list(d, json_need(d, entry, "shards"));
  int count = cJSON_GetArraySize(list);
  if (count > MAX_SHARDS) json_fail(d, list, "a tensor has at most %d shards", MAX_SHARDS);
  t->shards = arena_alloc(r->arena, (size_t)count, sizeof *t->shards);
  box whole = box_whole(&t->whole);
  int64_t missing = box_count(&whole);
  uint64_t uncovered = stretched_volume(&whole);
  for (const cJSON *item = list->child; item; item = item->next) {
    t->shards[t->shard_count] = read_shard(r, item, t);
    missing -= box_count(&t->shards[t->shard_count].part);
    uncovered -= stretched_volume(&t->shards[t->shard_count++].part);
  }
  if (missing > 0)
    json_fail(d, list, "the shards of %.200s leave out %" PRId64 " of its elements", t->name, missing);
  if (missing || uncovered) json_fail(d, list, "a shard of %.200s overlaps another", t->name);
}

static void read_tensor(const index_reader *r, const cJSON *entry, sharded_tensor *t) {
  const json_document *d = r->document;
  const char *kind = json_string(d, json_need(d, entry, "kind"));
  const char *element = json_string(d, json_need(d, entry, "type"));
  t->name = arena_format(r->arena, "%s", entry->string);
  t->is_state = strcmp(kind, "optimizer_state") == 0;
  if (!t->is_state && strcmp(kind, "parameter") != 0)
    json_fail(d, entry, "\"kind\" must be \"parameter\" or \"optimizer_state\"");
  t->whole.dtype = dtype_named(element, strlen(element));
  t->whole.rank = read_numbers(d, entry, "shape", t->whole.dims);
  if (type_bytes(&t->whole) < 0) json_fail(d, entry, "%.200s has an unknown type, or is too large", t->name);
  read_shards(r, entry, t);
}

static data_position read_position(const index_reader *r, const cJSON *item) {
  const json_document *d = r->document;
  data_position p = {.input = arena_format(r->arena, "%s", item->string),
                     .rows = json_int(d, item, 0, INT64_MAX)};
  const cJSON *source = json_find(json_find(d->root, "data_sources"), item->string);
  if (!source) return p;
  p.source = arena_format(r->arena, "%s", json_string(d, json_need(d, source, "kind")));
  p.next = json_int(d, json_need(d, source, "next"), 0, INT64_MAX);
  p.size = json_int(d, json_need(d, source, "size"), 0, INT64_MAX);
  p.contents = read_digits(d, json_need(d, source, "contents"), 16);
  return p;
}

static void read_lists(index_reader *r) {
  const json_document *d = r->document;
  checkpoint *c = r->result;
  const cJSON *list = need_object(d, "data_position");
  c->positions = arena_alloc(r->arena, (size_t)cJSON_GetArraySize(list), sizeof *c->positions);
  for (const cJSON *item = list->child; item; item = item->next)
    c->positions[c->position_count++] = read_position(r, item);
  list = need_object(d, "files");
  c->files = arena_alloc(r->arena, (size_t)cJSON_GetArraySize(list), sizeof *c->files);
  for (const cJSON *item = list->child; item; item = item->next) {
    if (!is_plain_file_name(item->string)) json_fail(d, item, "a shard must be a file beside its index");
    name_map_add(&r->file_numbers, item->string, c->file_count);
    c->files[c->file_count++] = (shard_file){.name = arena_format(r->arena, "%s", item->string),
                                             .bytes = json_int(d, json_need(d, item, "bytes"), 0, INT64_MAX)};
  }
  r->latest_in_file = arena_alloc(d->arena, (size_t)c->file_count, sizeof *r->latest_in_file);
  list = need_object(d, "tensors");
  c->tensors = arena_alloc(r->arena, (size_t)cJSON_GetArraySize(list), sizeof *c->tensors);
  for (const cJSON *item = list->child; item; item = item->next, c->tensor_count++) {
    read_tensor(r, item, &c->tensors[c->tensor_count]);
    name_map_add(&c->by_name, c->tensors[c->tensor_count].name, c->tensor_count);
  }
}

static void check_version(const json_document *d) {
  const cJSON *format = json_find(d->root, "format");
  if (!format || !cJSON_IsString(format) || strcmp(format->valuestring, CHECKPOINT_FORMAT) != 0)
    json_fail(d, d->root, "this is not the index of a pipesplit checkpoint");
  const cJSON *version = json_need(d, d->root, "version");
  int64_t number = json_int(d, version, 1, INT32_MAX);
  if (number > CHECKPOINT_VERSION)
    json_fail(d, version,
              "this checkpoint has format version %" PRId64
              ", and this release reads up to %d; use a newer "
              "pipesplit",
              number, CHECKPOINT_VERSION);
}

/* The file's header. It is closed again, since a checkpoint may have more files than can be open at once. */
static const tensor_set *read_header(arena *a, const checkpoint *c, const shard_file *file) {
  const char *path = path_join(a, c->folder, file->name);
  struct stat status;
  if (stat(path, &status) != 0) fail_for_file(a->context, "read the checkpoint's shard", path);
  if (status.st_size != file->bytes || !S_ISREG(status.st_mode))
    fail(a->context, PS_ERROR_INPUT, "%s %s: it has %" PRId64 " bytes, and was saved with %" PRId64, path,
         status.st_size < file->bytes ? "is cut short" : "has been altered", (int64_t)status.st_size,
         file->bytes);
  arena *open_file = arena_new(a);
  const tensor_set *header = safetensors_read(a, byte_source_open(open_file, path));
  arena_free(open_file);
  return header;
}

static void locate_shards(arena *a, checkpoint *c) {
  const tensor_set **headers = arena_alloc(a, (size_t)c->file_count, sizeof *headers);
  for (int f = 0; f < c->file_count; f++) headers[f] = read_header(a, c, &c->files[f]);
  for (const sharded_tensor *t = c->tensors; t != c->tensors + c->tensor_count; t++)
    for (shard *s = t->shards; s != t->shards + t->shard_count; s++) {
      const stored_tensor *found = tensor_set_find(headers[s->file], t->name);
      type listed = box_type(&s->part, t->whole.dtype);
      box shape = box_whole(&listed);
      if (!found || found->encoding->dtype != listed.dtype || !box_equal(&found->whole, &shape))
        fail(a->context, PS_ERROR_INPUT, "%s has been altered: it does not hold %s as %s",
             headers[s->file]->name, t->name, describe_type(a, &listed));
      s->start = found->start;
    }
}

const checkpoint *checkpoint_read(arena *a, const char *folder) {
  arena *scratch = arena_new(a);
  const json_document *d = json_parse(scratch, source_read(scratch, path_join(scratch, folder, INDEX_NAME)));
  check_version(d);
  checkpoint *c = arena_alloc(a, 1, sizeof *c);
  c->folder = folder;
  c->by_name.arena = a;
  c->step = json_int(d, json_need(d, d->root, "step"), 0, INT64_MAX);
  c->seed = read_digits(d, json_need(d, d->root, "seed"), 10);
  read_lists(&(index_reader){a, d, c, {.arena = scratch}, NULL});
  const cJSON *sum = json_need(d, d->root, "checksum"), *data_sum = json_find(d->root, "data_checksum");
  if (read_digits(d, sum, 16) != checkpoint_checksum(scratch, c) ||
      (data_sum ? read_digits(d, data_sum, 16) : 0) != sources_checksum(scratch, c))
    json_fail(d, sum, "this index has been altered: its contents do not match its checksum");
  locate_shards(scratch, c);
  arena_free(scratch);
  return c;
}

static void check_has_all(arena *a, const checkpoint *c, const held_tensors *wanted, bool is_state) {
  for (const held_tensor *t = wanted->items; t != wanted->items + wanted->count; t++) {
    const sharded_tensor *stored = checkpoint_tensor(c, t->name);
    if (!stored || stored->is_state != is_state)
      fail(a->context, PS_ERROR_INPUT, "%s has no %s %s, which the program has%s", c->folder,
           is_state ? "optimizer state" : "parameter", t->name,
           is_state ? "; to start another optimizer from its parameters, give it as --weights" : "");
    if (!type_equal(&stored->whole, &t->whole))
      fail(a->context, PS_ERROR_INPUT, "%s holds %s as %s, but in the program it is %s", c->folder, t->name,
           describe_type(a, &stored->whole), describe_type(a, &t->whole));
  }
}

void checkpoint_check_fits(arena *a, const checkpoint *c, const catalog *wanted, bool to_resume) {
  check_has_all(a, c, &wanted->parameters, false);
  if (to_resume) check_has_all(a, c, &wanted->states, true);
  for (const sharded_tensor *t = c->tensors; t != c->tensors + c->tensor_count; t++) {
    if (held_tensor_named(t->is_state ? &wanted->states : &wanted->parameters, t->name)) continue;
    if (to_resume)
      fail(a->context, PS_ERROR_INPUT,
           "%s holds the %s %s, which the program does not have; to take only the program's parameters from "
           "it, "
           "give it as --weights",
           c->folder, t->is_state ? "optimizer state" : "parameter", t->name);
    if (t->is_state) continue;
    notify(a->context, PS_WARNING, (location){0},
           "%s: ignoring %s and any others that the program does not have", c->folder, t->name);
    return;
  }
}
