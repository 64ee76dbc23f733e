#include "ir/base/json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/base/limits.h"
#include "ir/base/name_map.h"

/* cJSON keeps no positions. So count the values before `wanted` in the tree, then as many in the text. */
static bool count_values_before(const cJSON *item, const cJSON *wanted, size_t *count) {
  if (item == wanted) return true;
  ++*count;
  for (const cJSON *child = item->child; child; child = child->next) {
    *count += cJSON_IsObject(item); /* its key */
    if (count_values_before(child, wanted, count)) return true;
  }
  return false;
}

static size_t offset_of_value(const source *text, size_t values_before) {
  const char *s = text->text;
  for (size_t i = 0; i < text->length; i++) {
    if (strchr(" \t\r\n,:]}", s[i])) continue;
    if (values_before-- == 0) return i;
    if (s[i] == '"') {
      for (i++; i < text->length && s[i] != '"'; i++) i += s[i] == '\\';
    } else if (s[i] != '[' && s[i] != '{') {
      while (i + 1 < text->length && !strchr(" \t\r\n,]}", s[i + 1])) i++;
    }
  }
  return 0;
}

void json_fail(const json_document *document, const cJSON *item, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = arena_vformat(document->arena, format, arguments);
  va_end(arguments);
  size_t count = 0;
  location where = {.source = document->source};
  if (count_values_before(document->root, item, &count))
    where = location_of_offset(document->source, offset_of_value(document->source, count));
  fail_at(document->arena->context, where, "%s", message);
}

static const cJSON *repeated_key(arena *a, const cJSON *object) {
  enum { FEW = 16 };
  int seen = 0;
  const cJSON *member = object->child;
  for (; member && seen < FEW; member = member->next, seen++)
    for (const cJSON *earlier = object->child; earlier != member; earlier = earlier->next)
      if (strcmp(earlier->string, member->string) == 0) return member;
  if (!member) return NULL;
  name_map keys = {.arena = arena_new(a)};
  seen = 0;
  for (member = object->child; member; member = member->next, seen++)
    if (name_map_add(&keys, member->string, seen) != seen) break;
  arena_free(keys.arena);
  return member;
}

static void refuse_repeated_keys(const json_document *document, const cJSON *item) {
  const cJSON *repeat = cJSON_IsObject(item) ? repeated_key(document->arena, item) : NULL;
  if (repeat) json_fail(document, repeat, "the key \"%.200s\" appears twice; keep one", repeat->string);
  for (const cJSON *child = item->child; child; child = child->next) refuse_repeated_keys(document, child);
}

static void delete_tree(void *root) { cJSON_Delete(root); }

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

/* cJSON says only where it stopped: at the fault, or one past it where it wanted a key. */
static const char *describe_fault(arena *a, const source *text, size_t offset) {
  int depth = 0;
  char before = '\0';
  for (size_t i = 0; i < text->length; i++) {
    char c = text->text[i];
    if (is_blank(c) || c == '-') continue;
    if (c == '"')
      for (i++; i < text->length && text->text[i] != '"'; i++) i += text->text[i] == '\\';
    if (i >= text->length) return "a string is not closed, so the file may be cut short";
    depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > CJSON_NESTING_LIMIT) return arena_format(a, "it is nested over %d deep", CJSON_NESTING_LIMIT);
    if (before == ',' && (c == ']' || c == '}')) return "remove the comma before the closing bracket";
    if (c == '/' || c == '#') return "it cannot hold comments";
    if (c == '`') return "remove the Markdown fence";
    if (c == '\'' || c == '\xe2') return "strings go in plain double quotes (\")";
    if (c == 'N' || c == 'I') return "it has no NaN, Infinity or None; give a number, or null";
    if (i >= offset && i + 1 < text->length) return "check the commas, colons and quotes here";
    before = c;
  }
  return !before     ? "the file is empty"
         : depth > 0 ? "the file is cut short"
                     : "check the commas, colons and quotes here";
}

const json_document *json_parse(arena *a, const source *text) {
  json_document *document = arena_alloc(a, 1, sizeof *document);
  const char *end = text->text;
  errno = 0;
  cJSON *root = cJSON_ParseWithLengthOpts(text->text, text->length, &end, false);
  size_t offset = end ? (size_t)(end - text->text) : 0;
  if (!root && errno == ENOMEM)
    fail(a->context, PS_ERROR_MEMORY, "out of memory: the JSON of %s does not fit", text->name);
  if (!root)
    fail_at(a->context, location_of_offset(text, offset), "this is not valid JSON: %s",
            describe_fault(a, text, offset));
  arena_defer(a, delete_tree, root);
  while (offset < text->length && is_blank(text->text[offset])) offset++;
  if (offset < text->length)
    fail_at(a->context, location_of_offset(text, offset), "there is more text after the JSON; remove it");
  *document = (json_document){a, text, root};
  refuse_repeated_keys(document, root);
  return document;
}

const cJSON *json_find(const cJSON *object, const char *key) {
  return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

const cJSON *json_need(const json_document *document, const cJSON *object, const char *key) {
  const cJSON *item = json_find(object, key);
  if (!item) json_fail(document, object, "expected an object with the key \"%s\"", key);
  return item;
}

static noreturn void fail_for_kind(const json_document *document, const cJSON *item, const char *kind) {
  if (item && item->string) json_fail(document, item, "\"%.200s\" must be %s", item->string, kind);
  json_fail(document, item, "expected %s", kind);
}

const cJSON *json_list(const json_document *document, const cJSON *item) {
  if (!cJSON_IsArray(item)) fail_for_kind(document, item, "a list");
  return item;
}

const char *json_string(const json_document *document, const cJSON *item) {
  if (!item || !cJSON_IsString(item)) fail_for_kind(document, item, "a string");
  return item->valuestring;
}

double json_number(const json_document *document, const cJSON *item) {
  if (!item || !cJSON_IsNumber(item) || !isfinite(item->valuedouble))
    fail_for_kind(document, item, "a number");
  return item->valuedouble;
}

int64_t json_int(const json_document *document, const cJSON *item, int64_t least, int64_t most) {
  if (least <= -MAX_EXACT_INTEGER) least = 1 - MAX_EXACT_INTEGER;
  if (most >= MAX_EXACT_INTEGER) most = MAX_EXACT_INTEGER - 1;
  double number = item && cJSON_IsNumber(item) ? item->valuedouble : NAN;
  if (!(number >= (double)least && number <= (double)most) || (double)(int64_t)number != number)
    fail_for_kind(document, item,
                  arena_format(document->arena, "a whole number from %" PRId64 " to %" PRId64, least, most));
  return (int64_t)number;
}
