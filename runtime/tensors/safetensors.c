#include "runtime/tensors/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/json.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100 * 1000 * 1000 /* the reference reader's limit */ };

static const char METADATA[] = "__metadata__";

typedef struct extent {
  int64_t start, end; /* after the header */
  const char *name;
} extent;

static const char *guess_format(const char *start) {
  if (!memcmp(start, "PK\3\4", 4) || start[0] == '\x80')
    return "it looks like a .pt, .bin or .npz file; convert it with Python's safetensors package";
  if (!memcmp(start, "\x93NUMPY", 6))
    return "it is a .npy file, which has no names and serves only as tokens";
  if (!memcmp(start, "version ", 8)) return "it looks like a Git LFS pointer; run `git lfs pull`";
  return "it does not start with the length of a header";
}

static const json_document *read_header(arena *a, const byte_source *file) {
  char start[LENGTH_BYTES];
  uint64_t length;
  if (file->size < LENGTH_BYTES)
    fail(a->context, PS_ERROR_INPUT,
         "%s is cut short, or is not a safetensors file: it has %" PRId64 " bytes", file->name, file->size);
  byte_source_read(a->context, file, 0, start, LENGTH_BYTES);
  memcpy(&length, start, LENGTH_BYTES);
  if (length > MAX_HEADER_BYTES && length <= (uint64_t)file->size)
    fail(a->context, PS_ERROR_INPUT,
         "%s has a header past the limit of 100 MB, or is not a safetensors file: %s", file->name,
         guess_format(start));
  if (length > MAX_HEADER_BYTES || length < 2)
    fail(a->context, PS_ERROR_INPUT, "%s is not a safetensors file: %s", file->name, guess_format(start));
  if ((int64_t)length > file->size - LENGTH_BYTES)
    fail(a->context, PS_ERROR_INPUT,
         "%s is cut short: its header alone takes %" PRIu64 " bytes, and the file has %" PRId64, file->name,
         length + LENGTH_BYTES, file->size);
  char *bytes = arena_alloc(a, length + 1, 1);
  byte_source_read(a->context, file, LENGTH_BYTES, bytes, (int64_t)length);
  if (strlen(bytes) != length)
    fail(a->context, PS_ERROR_INPUT, "%s is damaged: its header holds a NUL byte", file->name);
  source *text = arena_copy(a, &(source){file->name, bytes, length}, 1, sizeof *text);
  const json_document *header = json_parse(a, text);
  if (!cJSON_IsObject(header->root)) json_fail(header, header->root, "the header must be a JSON object");
  return header;
}

static void check_metadata(const json_document *header, const cJSON *metadata) {
  if (cJSON_IsNull(metadata)) return;
  if (!cJSON_IsObject(metadata)) json_fail(header, metadata, "%s must be an object of strings", METADATA);
  for (const cJSON *item = metadata->child; item; item = item->next) json_string(header, item);
}

static int64_t read_shape(const json_document *header, const cJSON *entry, stored_tensor *t) {
  int64_t dims[MAX_RANK];
  int rank = 0;
  const cJSON *shape = json_list(header, json_need(header, entry, "shape"));
  for (const cJSON *dim = shape->child; dim; dim = dim->next) {
    if (rank == MAX_RANK) json_fail(header, shape, "%.200s has more than %d axes", t->name, MAX_RANK);
    dims[rank++] = json_int(header, dim, 0, INT64_MAX);
  }
  int64_t bytes = stored_set_shape(t, dims, rank);
  if (bytes < 0) json_fail(header, shape, "the shape of %.200s is too large", t->name);
  return bytes;
}

static extent read_entry(const json_document *header, const cJSON *entry, stored_tensor *t) {
  const cJSON *element = json_need(header, entry, "dtype");
  t->name = entry->string;
  t->encoding = encoding_named(json_string(header, element));
  if (!t->encoding)
    json_fail(header, element, "%.200s has the unknown type \"%.40s\"", t->name, element->valuestring);
  int64_t bytes = read_shape(header, entry, t);
  const cJSON *offsets = json_list(header, json_need(header, entry, "data_offsets"));
  if (cJSON_GetArraySize(offsets) != 2) json_fail(header, offsets, "data_offsets must be a start and an end");
  extent place = {json_int(header, offsets->child, 0, INT64_MAX),
                  json_int(header, offsets->child->next, 0, INT64_MAX), t->name};
  if (place.end - place.start != bytes)
    json_fail(header, offsets, "%.200s is %s, which takes %" PRId64 " bytes, but its offsets span %" PRId64,
              t->name, describe_stored(header->arena, t), bytes, place.end - place.start);
  return place;
}

static int compare_extents(const void *left, const void *right) {
  const extent *a = left, *b = right;
  if (a->start != b->start) return a->start < b->start ? -1 : 1;
  return (a->end > b->end) - (a->end < b->end);
}

static void check_tiling(ps_context *context, const byte_source *file, int64_t data_start, extent *extents,
                         int count) {
  qsort(extents, (size_t)count, sizeof *extents, compare_extents);
  int64_t end = 0;
  for (int i = 0; i < count; end = extents[i++].end) {
    if (extents[i].start < end)
      fail(context, PS_ERROR_INPUT, "%s is damaged: %.200s overlaps %.200s", file->name, extents[i].name,
           extents[i - 1].name);
    if (extents[i].start > end)
      fail(context, PS_ERROR_INPUT, "%s is damaged: there is a gap before %.200s", file->name,
           extents[i].name);
  }
  if (data_start + end != file->size)
    fail(context, PS_ERROR_INPUT, "%s %s: it has %" PRId64 " bytes, and its header describes %" PRId64,
         file->name, data_start + end > file->size ? "is cut short" : "has bytes after its last tensor",
         file->size, data_start + end);
}

tensor_set *safetensors_read(arena *a, const byte_source *file) {
  tensor_set *set = tensor_set_new(a, file->name);
  arena *parsing = arena_new(a);
  const json_document *header = read_header(parsing, file);
  int64_t data_start = LENGTH_BYTES + (int64_t)header->source->length;
  extent *extents = arena_alloc(parsing, (size_t)cJSON_GetArraySize(header->root), sizeof *extents);
  for (const cJSON *entry = header->root->child; entry; entry = entry->next) {
    if (strcmp(entry->string, METADATA) == 0) {
      check_metadata(header, entry);
      continue;
    }
    stored_tensor t = {.source = file};
    extents[set->count] = read_entry(header, entry, &t);
    t.start = data_start + extents[set->count].start;
    tensor_set_add(set, &t);
  }
  check_tiling(a->context, file, data_start, extents, set->count);
  arena_free(parsing);
  return set;
}

static void write_entry(writer *out, const safetensors_entry *entry, int64_t end) {
  write_json_string(out, entry->name);
  write_format(out, ":{\"dtype\":\"%s\",\"shape\":[", encoding_of(entry->type.dtype)->name);
  for (int i = 0; i < entry->type.rank; i++)
    write_format(out, "%s%" PRId64, i ? "," : "", entry->type.dims[i]);
  write_format(out, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", entry->start, end);
}

safetensors_layout safetensors_lay_out(arena *a, safetensors_entry *entries, int count) {
  writer out = {.arena = a};
  write_format(&out, "%*s{", LENGTH_BYTES, "");
  int64_t end = 0;
  for (int i = 0; i < count; i++) {
    int64_t bytes = type_bytes(&entries[i].type);
    if (bytes < 0 || end + bytes >= MAX_EXACT_INTEGER)
      fail(a->context, PS_ERROR_INPUT, "%s is too large for a tensor file", entries[i].name);
    if (strcmp(entries[i].name, METADATA) == 0)
      fail(a->context, PS_ERROR_INPUT, "safetensors reserves the name %s; rename that value", METADATA);
    entries[i].start = end;
    end += bytes;
    if (i) write_text(&out, ",");
    write_entry(&out, &entries[i], end);
  }
  write_text(&out, "}");
  while (out.length % 8) write_text(&out, " "); /* so that readers can map the tensors in place */
  uint64_t length = out.length - LENGTH_BYTES;
  if (length > MAX_HEADER_BYTES)
    fail(a->context, PS_ERROR_INPUT, "%d tensors are too many for the header of one tensor file", count);
  memcpy(out.bytes, &length, LENGTH_BYTES);
  for (int i = 0; i < count; i++) entries[i].start += (int64_t)out.length;
  return (safetensors_layout){out.bytes, (int64_t)out.length, (int64_t)out.length + end};
}
