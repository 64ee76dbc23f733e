#include "ir/base/json_spans.h"

static bool is_space(char c) { return (unsigned char)c <= ' '; }
static bool is_separator(char c) { return is_space(c) || c == ',' || c == ':' || c == ']' || c == '}'; }

/* After the string, number or word at `at`. */
static size_t scalar_end(const source *text, size_t at) {
  const char *s = text->text;
  if (s[at] == '"') {
    for (at++; at < text->length && s[at] != '"'; at++) at += s[at] == '\\';
    return at < text->length ? at + 1 : text->length;
  }
  while (at < text->length && !is_separator(s[at])) at++;
  return at;
}

size_t json_value_end(const source *text, size_t offset) {
  const char *s = text->text;
  if (s[offset] != '{' && s[offset] != '[') return scalar_end(text, offset);
  for (size_t depth = 0; offset < text->length;) {
    char c = s[offset];
    offset = c == '"' ? scalar_end(text, offset) : offset + 1;
    if (c == '{' || c == '[') depth++;
    if ((c == '}' || c == ']') && --depth == 0) break;
  }
  return offset;
}

static size_t next_value(const source *text, size_t at) {
  while (at < text->length && is_separator(text->text[at])) at++;
  return at;
}

/* The tree and the text list the same values in the same order. */
static size_t note_offsets(const source *text, cJSON *item, size_t at) {
  at = next_value(text, at);
  item->valueint = (int)at;
  if (!cJSON_IsArray(item) && !cJSON_IsObject(item)) return scalar_end(text, at);
  at++;
  for (cJSON *child = item->child; child; child = child->next) {
    if (child->string) at = scalar_end(text, next_value(text, at));
    at = note_offsets(text, child, at);
  }
  return at;
}

void json_note_offsets(const json_document *document) {
  note_offsets(document->source, (cJSON *)document->root, 0);
}

void write_json_verbatim(writer *out, const json_document *document, const cJSON *item) {
  const source *text = document->source;
  size_t at = json_offset(item), end = json_value_end(text, at);
  while (at < end) {
    size_t start = at;
    while (at < end && !is_space(text->text[at])) at = text->text[at] == '"' ? scalar_end(text, at) : at + 1;
    write_bytes(out, text->text + start, at - start);
    while (at < end && is_space(text->text[at])) at++;
  }
}
