#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/writer.h"
#include "tests/fuzz/mutate.h"

int below(mutation *m, int count) {
  m->state = m->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (int)((m->state >> 32) * (uint64_t)count >> 32);
}

const char *some_number(mutation *m) {
  // clang-format off
  static const char *const edges[] = {
      "-1", "-2", "-100", "12", "13", "16", "17", "33", "64", "65", "255", "256", "4095", "4096", "65535", "65536",
      "1048576", "16777216", "1000000000", "2147483647", "2147483648", "-2147483648", "4294967296",
      "281474976710656", "1000000000000000", "9007199254740991", "4611686018427387904", "9223372036854775807",
      "-9223372036854775808", "18446744073709551616", "0.5", "-0.0", "1e-9", "1e-320", "1e15", "1e30", "1e308",
      "1e999"};
  // clang-format on
  return below(m, 3) ? arena_format(m->arena, "%d", below(m, below(m, 2) ? 3 : 9)) : ONE_OF(m, edges);
}

const char *string_of(mutation *m, bytes part) { return arena_string(m->arena, part.start, part.length); }

bytes replace_part(mutation *m, bytes text, bytes part, const char *with) {
  writer out = {.arena = m->arena};
  size_t before = (size_t)(part.start - text.start);
  write_bytes(&out, text.start, before);
  write_text(&out, with);
  write_bytes(&out, part.start + part.length, text.length - before - part.length);
  return (bytes){writer_text(&out), out.length};
}

static bool in_word(char c) { return isalnum((uint8_t)c) || c == '_' || c == '.' || c == '@'; }

/* A letter between two digits stands alone, as in 4x8 and 0F1. */
static token_kind scan(bytes text, size_t *at) {
  const char *s = text.start;
  size_t first = (*at)++;
  bool digit_follows = *at < text.length && isdigit((uint8_t)s[*at]);
  if (isdigit((uint8_t)s[first]) || (s[first] == '-' && digit_follows)) {
    while (*at < text.length && (isdigit((uint8_t)s[*at]) || s[*at] == '.')) ++*at;
    return TOKEN_NUMBER;
  }
  if (s[first] != '%' && !in_word(s[first])) return TOKEN_OTHER;
  if (first && isdigit((uint8_t)s[first - 1]) && (digit_follows || s[first] == 'x'))
    return s[first] == 'x' ? TOKEN_OTHER : TOKEN_WORD;
  while (*at < text.length && in_word(s[*at])) ++*at;
  return s[first] == '%' ? TOKEN_NAME : TOKEN_WORD;
}

bytes some_token(mutation *m, bytes text, token_kind kind) {
  bytes found = {text.start, 0};
  int seen = 0;
  for (size_t at = 0, start = 0; at < text.length; start = at)
    if (scan(text, &at) == kind && !below(m, ++seen)) found = (bytes){text.start + start, at - start};
  return found;
}

bytes replace_all(mutation *m, bytes text, bytes old, const char *with) {
  writer out = {.arena = m->arena};
  for (size_t at = 0, start = 0; at < text.length; start = at) {
    scan(text, &at);
    if (at - start == old.length && memcmp(text.start + start, old.start, old.length) == 0)
      write_text(&out, with);
    else
      write_bytes(&out, text.start + start, at - start);
  }
  return (bytes){writer_text(&out), out.length};
}

bytes some_line(mutation *m, bytes text) {
  size_t start = (size_t)below(m, (int)text.length), end = start;
  while (start && text.start[start - 1] != '\n') start--;
  while (end < text.length && text.start[end++] != '\n') continue;
  return (bytes){text.start + start, end - start};
}

static bool is_one_of(char c, const char *these) { return c && strchr(these, c); }

/* From just after one of `openers` to the next comma or closing bracket at that depth. */
static bytes some_item(mutation *m, bytes text, const char *openers) {
  size_t start = (size_t)below(m, (int)text.length);
  while (start && !is_one_of(text.start[start - 1], openers)) start--;
  size_t end = start;
  for (int depth = 0; end < text.length && (depth || !is_one_of(text.start[end], ",)]}")); end++)
    depth += is_one_of(text.start[end], "([{") - is_one_of(text.start[end], ")]}");
  return (bytes){text.start + start, end - start};
}

static bytes change_token(mutation *m, bytes text) {
  token_kind kind = below(m, 2) ? TOKEN_NUMBER : below(m, 2) ? TOKEN_NAME : TOKEN_WORD;
  bytes old = some_token(m, text, kind);
  if (!old.length) old = some_token(m, text, kind = TOKEN_WORD);
  const char *with = string_of(m, some_token(m, text, kind));
  if (kind == TOKEN_NUMBER && below(m, 4))
    with = below(m, 4)
               ? some_number(m)
               : arena_format(m->arena, "%.0f", strtod(string_of(m, old), NULL) + 2 * below(m, 2) - 1);
  return below(m, 4) ? replace_part(m, text, old, with) : replace_all(m, text, old, with);
}

static bytes change_line(mutation *m, bytes text) {
  bytes line = some_line(m, text);
  const char *copy = string_of(m, line);
  int how = below(m, 3); /* drop it, move it or repeat it */
  if (how < 2) text = replace_part(m, text, line, "");
  return how ? replace_part(m, text, (bytes){some_line(m, text).start, 0}, copy) : text;
}

static bytes change_item(mutation *m, bytes text) {
  static const char *const values[] = {"null",
                                       "true",
                                       "false",
                                       "[]",
                                       "{}",
                                       "\"\"",
                                       "[[]]",
                                       "[0]",
                                       "[-1]",
                                       "0",
                                       "[1,1]",
                                       "[\"\"]",
                                       "\"\\u0001\\n\\\"\""};
  bytes item = some_item(m, text, ",([{");
  const char *copy = string_of(m, item);
  switch (below(m, 5)) {
    case 0: return replace_part(m, text, item, arena_format(m->arena, "%s,%s", copy, copy));
    case 1: return replace_part(m, text, some_item(m, text, ",([{"), copy);
    case 2: return replace_part(m, text, some_item(m, text, ":="), ONE_OF(m, values));
    default: break;
  }
  const char *end = item.start + item.length;
  if (end < text.start + text.length && *end == ',')
    item.length++;
  else if (item.start > text.start && item.start[-1] == ',')
    item = (bytes){item.start - 1, item.length + 1};
  text = replace_part(m, text, item, "");
  if (below(m, 2)) return text;
  return replace_part(m, text, (bytes){some_item(m, text, ",").start, 0},
                      arena_format(m->arena, "%s,", copy));
}

bytes mutate_text(mutation *m, bytes text) {
  static mutator *const changes[] = {change_token, change_token, change_token,
                                     change_item,  change_item,  change_line};
  return ONE_OF(m, changes)(m, text);
}
