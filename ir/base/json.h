/* The one strict way to read JSON: no trailing junk, no repeated keys, no inexact integers.
 * Walk lists with cJSON_ArrayForEach; cJSON's access by index is linear. JSON is written by writer.h. */
#ifndef IR_BASE_JSON_H
#define IR_BASE_JSON_H

#include <cjson/cJSON.h>

#include "ir/base/context.h"

typedef struct json_document {
  arena *arena; /* owns the tree */
  const source *source;
  const cJSON *root;
} json_document;

/* `text->text` need not end in a NUL. */
const json_document *json_parse(arena *a, const source *text);

/* Fails with the line and column of `item`. */
noreturn void json_fail(const json_document *document, const cJSON *item, const char *format, ...)
    PRINTF_LIKE(3);

/* NULL where `object` is no object, or has no such key. */
const cJSON *json_find(const cJSON *object, const char *key);
/* These fail where the item is missing or of another kind. */
const cJSON *json_need(const json_document *document, const cJSON *object, const char *key);
const cJSON *json_list(const json_document *document, const cJSON *item);
const char *json_string(const json_document *document, const cJSON *item);
double json_number(const json_document *document, const cJSON *item);
int64_t json_int(const json_document *document, const cJSON *item, int64_t least, int64_t most);

#endif
