#include "grammar/paddle/paddle_spelling.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char word_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";

static bool skip(const char **at, const char *prefix) {
  size_t length = strlen(prefix);
  if (strncmp(*at, prefix, length) != 0) return false;
  *at += length;
  return true;
}

/* We compute with none of these, but a plan must know their sizes. */
static void count_bytes(arena *store, type *t, const char *element) {
  static const struct {
    const char *name;
    int size;
  } others[] = {{"f8e4m3fn>", 1}, {"f8e5m2>", 1}, {"i16>", 2}, {"u16>", 2},  {"u32>", 4},
                {"u64>", 8},      {"index>", 8},  {"c64>", 8}, {"c128>", 16}};
  for (size_t i = 0; i < sizeof others / sizeof *others && t->rank < MAX_RANK; i++) {
    if (strcmp(element, others[i].name) != 0) continue;
    type *bytes = arena_copy(store, t, 1, sizeof *t);
    bytes->dtype = DTYPE_U8;
    bytes->dims[bytes->rank++] = others[i].size;
    t->parts = bytes;
    t->part_count = 1;
  }
}

static void understand_tensor(arena *store, type *t) {
  const char *at = t->spelling;
  if (!skip(&at, "tensor<") && !skip(&at, "builtin.tensor<") && !skip(&at, "pd_op.tensor<")) return;
  type dense = *t;
  while (*at == '-' || (*at >= '0' && *at <= '9')) {
    char *end;
    int64_t size = strtoll(at, &end, 10);
    if (*end != 'x' || dense.rank == MAX_RANK) return;
    dense.dims[dense.rank++] = size < 0 ? -1 : size;
    at = end + 1;
  }
  dense.dtype = strcmp(at, "b>") == 0 ? DTYPE_BOOL : dtype_named(at, strcspn(at, ">"));
  *t = dense;
  count_bytes(store, t, at);
}

void understand_paddle_type(arena *store, type *t) {
  const char *at = t->spelling;
  understand_tensor(store, t);
  if (!skip(&at, "vec[") || strchr(at, '[')) return;
  type *parts = NULL;
  for (size_t length; (length = strcspn(at, ",]")) && at[length]; at += length + 1) {
    parts = arena_grow(store, parts, (size_t)t->part_count, sizeof *parts);
    parts[t->part_count] = (type){.dtype = DTYPE_OTHER, .spelling = arena_string(store, at, length)};
    understand_tensor(store, &parts[t->part_count++]);
  }
  t->parts = parts;
}

/* Paddle escapes quotes but not backslashes, so \" may also end a string. It does where the text goes on as
 * after an attribute. */
static bool ends_attribute(const char *at, const char *limit) {
  if (limit - at >= 3 && (memcmp(at, "} :", 3) == 0 || memcmp(at, "} -", 3) == 0)) return true;
  if (at == limit || *at++ != ',') return false;
  const char *key = at;
  while (at < limit && *at && strchr(word_characters, *at)) at++;
  return at > key && at < limit && *at == ':';
}

const char *paddle_string_end(const char *quote, const char *limit) {
  for (const char *at = quote + 1; (at = memchr(at, '"', (size_t)(limit - at))); at++)
    if (at[-1] != '\\' || ends_attribute(at + 1, limit)) return at + 1;
  return NULL;
}

typedef struct cursor {
  arena *store;
  const char *at, *limit;
  bool lost; /* the value has a form that we do not follow */
} cursor;

static attr read_value(cursor *c, int depth);

static attr read_string(cursor *c, int depth) {
  /* Text after the closing quote makes the value no string, which could not be printed as one. */
  const char *end = paddle_string_end(c->at, c->limit);
  if (!end && !depth) end = c->limit; /* it ends in a backslash */
  if (!end || end - c->at < 2 || end[-1] != '"') {
    c->lost = true;
    return (attr){.kind = ATTR_OTHER};
  }
  char *string = arena_string(c->store, c->at + 1, (size_t)(end - c->at) - 2), *out = string;
  for (const char *in = string; *in; in++)
    if (in[0] != '\\' || in[1] != '"') *out++ = *in;
  *out = '\0';
  c->at = end;
  return attr_string(NULL, string);
}

static attr read_list(cursor *c, int depth) {
  attr *items = NULL;
  int count = 0;
  c->lost |= depth == MAX_NESTING;
  while (!c->lost && !skip(&c->at, "]")) {
    if (count && !skip(&c->at, ",")) c->lost = true;
    items = arena_grow(c->store, items, (size_t)count, sizeof *items);
    items[count++] = read_value(c, depth + 1);
  }
  return (attr){.kind = ATTR_LIST, .count = count, .items = items};
}

static attr read_word(cursor *c, int depth) {
  const char *start = c->at;
  char *end;
  c->at += depth ? strcspn(start, ",]") : strlen(start);
  errno = 0;
  int64_t integer = strtoll(start, &end, 10);
  if (end == c->at && end > start && !errno) return attr_int(NULL, integer);
  double real = strtod(start, &end);
  if (end == c->at && end > start) return attr_float(NULL, real);
  const char *word = arena_string(c->store, start, (size_t)(c->at - start));
  if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0) return attr_bool(NULL, word[0] == 't');
  c->lost |= strpbrk(word, "{[<") != NULL;
  return attr_string(NULL, word);
}

static attr read_value(cursor *c, int depth) {
  c->at += strspn(c->at, " \t");
  size_t cast = *c->at == '(' ? strspn(c->at + 1, word_characters) : 0; /* as in (Int32)1 */
  if (cast && c->at[cast + 1] == ')') c->at += cast + 2;
  if (*c->at == '"') return read_string(c, depth);
  bool list = skip(&c->at, "[") || skip(&c->at, "IntArray[") || skip(&c->at, "array[");
  return list ? read_list(c, depth) : read_word(c, depth);
}

attr understand_paddle_attr(arena *store, const char *spelling) {
  cursor c = {store, spelling, spelling + strlen(spelling), false};
  attr read = read_value(&c, 0);
  if (c.lost || c.at != c.limit) read = (attr){.kind = ATTR_OTHER};
  read.spelling = spelling;
  return read;
}
