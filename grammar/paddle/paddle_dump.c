/* Finding a program of Paddle's in a text, line by line. No line of our own syntax starts with a bracket. */
#include <string.h>

#include "grammar/paddle/paddle.h"
#include "ir/base/json_spans.h"

/* Without the blanks round it. */
typedef struct line {
  const char *start, *end, *next;
} line;

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\f' || c == '\v'; }

static line line_at(const char *at, const char *limit) {
  const char *end = memchr(at, '\n', (size_t)(limit - at));
  line l = {at, end ? end : limit, end ? end + 1 : limit};
  while (l.start < l.end && is_blank(*l.start)) l.start++;
  while (l.end > l.start && is_blank(l.end[-1])) l.end--;
  return l;
}

static bool starts_with(line l, const char *prefix) {
  size_t length = strlen(prefix);
  return (size_t)(l.end - l.start) >= length && memcmp(l.start, prefix, length) == 0;
}

static bool is_empty(line l) { return l.start == l.end || starts_with(l, "//"); }
static bool is_op(line l) { return starts_with(l, "(%") || starts_with(l, "() ="); }
static bool is_header(line l) { return starts_with(l, "^kw") || starts_with(l, "^%"); }

/* Stricter than is_op, for lines that may be anything. */
static bool starts_program(line l) {
  if (is_header(l)) return true;
  const char *close = is_op(l) ? memchr(l.start, ')', (size_t)(l.end - l.start)) : NULL;
  if (!close) return false;
  l.start = close + 1;
  while (l.start < l.end && (is_blank(*l.start) || *l.start == '=')) l.start++;
  return starts_with(l, "\"") || starts_with(l, "pd_op.");
}

/* Whether the line ends in a brace, perhaps with a comment after it. */
static bool opens_block(line l) {
  const char *brace = l.end;
  while (brace > l.start && brace[-1] != '{') brace--;
  if (brace == l.start) return false;
  line rest = line_at(brace, l.end);
  return is_empty(rest) && !memchr(rest.start, '"', (size_t)(rest.end - rest.start));
}

static void refuse_more_ops(ps_context *context, const source *text, const char *from, const char *stray) {
  const char *limit = text->text + text->length;
  for (line l = line_at(from, limit); l.start < limit; l = line_at(l.next, limit)) {
    if (!starts_program(l)) continue;
    location where = location_of_offset(text, (size_t)((stray ? stray : l.start) - text->text));
    if (stray) fail_at(context, where, "this line is no op, but more ops follow it; keep one whole program");
    fail_at(context, where, "a second program starts here; keep one to a file");
  }
}

static paddle_dump measure_text(ps_context *context, const source *text, const char *start, bool braced) {
  const char *limit = text->text + text->length, *end = start;
  int depth = 0;
  line l = line_at(start, limit);
  for (; l.start < limit; l = line_at(l.next, limit)) {
    bool closes = starts_with(l, "}"), opens = opens_block(l);
    bool ours = closes || is_op(l) || is_header(l) || starts_with(l, "%") || (opens && *l.start == '{');
    if (closes && depth == 0) {
      if (!braced)
        fail_at(context, location_of_offset(text, (size_t)(l.start - text->text)),
                "this brace closes nothing; the start of the program may be cut off");
      refuse_more_ops(context, text, l.next, NULL);
      return (paddle_dump){PADDLE_TEXT, (size_t)(start - text->text), (size_t)(l.start - text->text), false};
    }
    if (!ours && !is_empty(l) && !braced && depth == 0) {
      refuse_more_ops(context, text, l.next, l.start);
      break;
    }
    if (!ours) continue;
    depth += opens - closes;
    end = l.next;
  }
  return (paddle_dump){PADDLE_TEXT, (size_t)(start - text->text), (size_t)(end - text->text), braced};
}

/* Whether an object that may be a model starts here. */
static bool starts_object(const char *at, const char *limit, bool *model) {
  if (at == limit || *at != '{') return false;
  at++;
  while (at < limit && (is_blank(*at) || *at == '\n')) at++;
  line rest = {at, limit, limit};
  *model = starts_with(rest, "\"base_code\"") || starts_with(rest, "\"program\"");
  return starts_with(rest, "\"");
}

static paddle_dump measure_json(const source *text, const char *start) {
  size_t offset = (size_t)(start - text->text);
  return (paddle_dump){PADDLE_JSON, offset, json_value_end(text, offset), false};
}

paddle_dump paddle_find_dump(ps_context *context, const source *text) {
  const char *limit = text->text + text->length, *opening = NULL, *object = NULL, *empty_body = NULL;
  const char *lone_brace = NULL;
  bool first = true;
  for (line l = line_at(text->text, limit); l.start < limit; l = line_at(l.next, limit)) {
    bool model = false;
    if (is_empty(l)) continue;
    if (starts_program(l)) return measure_text(context, text, opening ? opening : l.start, opening != NULL);
    bool is_object = starts_object(l.start, limit, &model);
    if (model) return measure_json(text, l.start);
    if (is_object && first) object = l.start;
    if (opening && !empty_body && (starts_with(l, "}") || is_op(l))) empty_body = opening;
    opening = *l.start != '#' && !is_object && opens_block(l) ? l.next : NULL;
    if (opening && first && *l.start == '{') lone_brace = opening;
    first = false;
  }
  if (object) return measure_json(text, object);
  /* A program with no op, or one that is cut off in its first. */
  if (lone_brace || empty_body)
    return measure_text(context, text, lone_brace ? lone_brace : empty_body, true);
  return (paddle_dump){NOT_PADDLE, 0, 0, false};
}
