#include "grammar/paddle/paddle_reader.h"

#include <string.h>

#include "grammar/paddle/paddle.h"
#include "grammar/paddle/paddle_spelling.h"

static int shown(span s) { return s.length < 200 ? s.length : 200; }

void paddle_fail(paddle_reader *r, span at, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *cause = arena_vformat(r->b.scratch, format, arguments);
  va_end(arguments);
  fail_at(r->b.store->context, (location){r->b.scope->m->source, at.line, at.column}, "%s", cause);
}

int paddle_fill(paddle_reader *r, char *buffer, size_t room) {
  if (room > (size_t)(r->limit - r->filled)) room = (size_t)(r->limit - r->filled);
  memcpy(buffer, r->filled, room);
  r->filled += room;
  return (int)room;
}

span paddle_advance(paddle_reader *r, int length) {
  span scanned = {r->at, length, r->line, (int)(r->at - r->line_start) + 1};
  r->at += length;
  if (*scanned.text != '\n') r->latest = scanned;
  return scanned;
}

void paddle_next_line(paddle_reader *r) {
  r->line++;
  r->line_start = r->at;
}

void paddle_open_string(paddle_reader *r) {
  r->string_end = paddle_string_end(r->latest.text, r->limit);
  if (!r->string_end)
    paddle_fail(r, r->latest, "this string has no closing quote; the dump may be cut short");
}

span paddle_gathered(const paddle_reader *r, const char *end) {
  span whole = r->gathered;
  whole.length = (int)(end - whole.text);
  return whole;
}

static span trimmed(span s) {
  while (s.length && strchr(" \t\r", s.text[s.length - 1])) s.length--;
  return s;
}

static const char *keep_text(paddle_reader *r, span s, int skipped) {
  return arena_string(r->b.store, s.text + skipped, (size_t)(s.length - skipped));
}

void paddle_add_result(paddle_reader *r, span name) {
  /* Twice the limit leaves room for what splitting adds to an op's name. */
  if (name.length > 2 * MAX_NAME)
    paddle_fail(r, name, "this name is past the limit of %d characters", 2 * MAX_NAME);
  builder_locate_op(&r->b, name.line, name.column);
  builder_add_result(&r->b, keep_text(r, trimmed(name), 1));
}

void paddle_name_op(paddle_reader *r, span name) {
  bool quoted = name.text[0] == '"';
  builder_locate_op(&r->b, name.line, name.column);
  builder_name_op(&r->b, name.text + quoted, (size_t)(name.length - 2 * quoted));
  r->b.scope->details.bare_name = !quoted;
}

void paddle_note_id(paddle_reader *r, span id) { r->b.scope->details.id = keep_text(r, id, 0); }

void paddle_add_operand(paddle_reader *r, span name) {
  name = trimmed(name);
  int v = builder_find_value(&r->b, name.text + 1, (size_t)name.length - 1);
  if (v == NO_VALUE)
    paddle_fail(r, name, "%.*s is not defined before it is used; lines may be missing from the dump",
                shown(name), name.text);
  builder_add_operand(&r->b, v);
}

static attr understand_entry(paddle_reader *r, const char *entry) {
  size_t key_length = strcspn(entry, ": \t");
  const char *spelling = strchr(entry, ':') + 1;
  spelling += strspn(spelling, " \t");
  attr read = understand_paddle_attr(r->b.store, spelling);
  read.key = arena_string(r->b.store, entry, key_length);
  if (spelling[0] == '(') r->b.format->typed_numbers = true;
  return read;
}

void paddle_add_attr(paddle_reader *r, span entry) {
  entry = trimmed(entry);
  int index = name_map_find(&r->attr_spellings, entry.text, (size_t)entry.length);
  if (index < 0) {
    const char *kept = keep_text(r, entry, 0);
    index = (int)r->attr_spellings.count;
    r->known_attrs = arena_grow(r->b.scratch, r->known_attrs, (size_t)index, sizeof *r->known_attrs);
    r->known_attrs[index] = understand_entry(r, kept);
    name_map_add(&r->attr_spellings, kept, index);
  }
  builder_add_attr(&r->b, r->known_attrs[index]);
}

static bool spells(span s, const type *t) {
  return strncmp(t->spelling, s.text, (size_t)s.length) == 0 && !t->spelling[s.length];
}

static const type *read_type(paddle_reader *r, span spelling) {
  if (spells(spelling, &paddle_text_null_type)) return &paddle_text_null_type;
  if (spells(spelling, &paddle_unknown_type)) return &paddle_unknown_type;
  type *fresh;
  const type *t = builder_type(&r->b, spelling.text, (size_t)spelling.length, &fresh);
  if (fresh) understand_paddle_type(r->b.store, fresh);
  if (spelling.text + spelling.length == r->limit && !strchr(">]", r->limit[-1]))
    paddle_fail(r, spelling, "the dump ends in the middle of this type");
  return t;
}

/* Keyword and block arguments have their types printed only where they are used. */
void paddle_check_operand_type(paddle_reader *r, span spelling) {
  const paddle_scope *s = r->b.scope;
  int position = r->checked_operands++;
  if (position >= s->arg_count || s->args[position] == NO_VALUE) return;
  int v = s->args[position];
  if (spells(spelling, value_type(s->m, v))) return;
  const type *stated = read_type(r, spelling);
  builder_learn_type(&r->b, v, stated);
  if (stated != &paddle_unknown_type && !type_equal(stated, value_type(s->m, v)))
    paddle_fail(r, spelling, "%%%s is %.200s on line %d, but %.200s here", s->m->values[v].name,
                value_type(s->m, v)->spelling, value_op(s->m, v)->line, stated->spelling);
}

void paddle_finish_operand_types(paddle_reader *r) {
  const paddle_scope *s = r->b.scope;
  if (r->checked_operands != s->arg_count)
    builder_fail(&r->b, "%s has %d operands but %d operand types", s->header.name, s->arg_count,
                 r->checked_operands);
  r->checked_operands = 0;
}

void paddle_add_result_type(paddle_reader *r, span spelling) {
  builder_add_type(&r->b, read_type(r, spelling));
}

void paddle_open_region(paddle_reader *r, bool after_else) {
  builder_add_region(&r->b, after_else);
  builder_open_block(&r->b);
}

/* A loop prints no types. Its results are what its body yields after the condition: their sizes may be more
 * open than its inputs'. */
void paddle_finish_loop(paddle_reader *r) {
  paddle_scope *s = r->b.scope;
  const module *body = s->details.regions[0].blocks[0];
  const op *yield = body->op_count ? &body->ops[body->op_count - 1] : NULL;
  s->details.form = PADDLE_LOOP;
  for (int i = 1; i <= s->name_count; i++) {
    int v = yield && i < yield->arg_count ? op_args(body, yield)[i] : NO_VALUE;
    bool has_input = i < s->arg_count - s->details.captures && s->args[i] != NO_VALUE;
    const type *input = has_input ? value_type(s->m, s->args[i]) : NULL;
    bool agree = v != NO_VALUE && input && type_equal(value_type(body, v), input);
    builder_add_type(&r->b, agree ? input : &paddle_unknown_type);
  }
}

void paddle_finish_argument(paddle_reader *r, span name) {
  paddle_add_result(r, name);
  builder_add_type(&r->b, &paddle_unknown_type);
  builder_finish_input(&r->b, NULL);
}

void paddle_finish_keyword(paddle_reader *r, span name) {
  static const char prefix[] = "kwarg_";
  paddle_scope *s = r->b.scope;
  paddle_add_result(r, name);
  const char *key = s->names[0];
  if (strncmp(key, prefix, sizeof prefix - 1) == 0) key += sizeof prefix - 1;
  int stated = name_map_get(&s->attr_keys, "key");
  if (stated >= 0 && s->attrs[stated].kind == ATTR_STRING) key = s->attrs[stated].string;
  r->b.format->keywords_in_line = s->details.no_attributes;
  s->details.states_type = s->type_count > 0;
  if (!s->type_count) builder_add_type(&r->b, &paddle_unknown_type);
  builder_finish_input(&r->b, key);
}

module *read_paddle_text(arena *store, const source *text, paddle_dump dump) {
  location start = location_of_offset(text, dump.start);
  paddle_reader r = {.at = text->text + dump.start, .limit = text->text + dump.end, .line = start.line};
  r.filled = r.at;
  r.line_start = r.at - (start.column - 1);
  r.latest = (span){r.at, 0, start.line, start.column};
  builder_start(&r.b, store, &paddle_text_dialect, text);
  r.attr_spellings.arena = r.b.scratch;
  paddle_scan_and_parse(&r);
  if (dump.unclosed) paddle_fail(&r, r.latest, "the program has no closing brace; the dump is cut short");
  return builder_finish(&r.b);
}
