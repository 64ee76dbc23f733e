#include "grammar/text/program_reader.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "ir/build.h"
#include "ir/dialect.h"

void reader_fail(program_reader *r, token at, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = arena_vformat(r->scratch, format, arguments);
  va_end(arguments);
  fail_at(module_context(r->m), (location){r->m->source, at.line, at.column}, "%s", message);
}

static noreturn void refuse_long_name(program_reader *r, token name) {
  reader_fail(r, name, "this name is past the limit of %d characters", MAX_NAME);
}

int reader_fill(program_reader *r, char *buffer, size_t room) {
  /* The scanner asks in the middle of a token, and would go on to hold a name of any length. */
  char first = r->m->source->text[r->offset];
  if (r->filled - r->offset > 4 * MAX_NAME && (first == '%' || first == '_' || isalpha((unsigned char)first)))
    refuse_long_name(r, reader_advance(r, 1));
  size_t left = r->m->source->length - r->filled, length = left < room ? left : room;
  memcpy(buffer, r->m->source->text + r->filled, length);
  r->filled += length;
  return (int)length;
}

void reader_next_line(program_reader *r) {
  r->line++;
  r->line_start = r->offset;
}

bool reader_finish_line(program_reader *r, token *end) {
  *end = reader_advance(r, 0);
  bool first = !r->finished;
  r->finished = true;
  return first;
}

void reader_refuse_character(program_reader *r, token at) {
  unsigned char c = (unsigned char)at.text[0];
  if (c == '\'' || strncmp(at.text, "\xe2\x80\x9c", 3) == 0 || strncmp(at.text, "\xe2\x80\x9d", 3) == 0)
    reader_fail(r, at, "strings go in plain double quotes (\")");
  if (c < 0x20 || c >= 0x7f)
    reader_fail(r, at, "unexpected byte 0x%02x; outside strings and comments a program is plain ASCII", c);
  reader_fail(
      r, at, "unexpected character '%c'; a name holds letters, digits, '_' and '.', and '#' starts a comment",
      c);
}

static bool token_is(token t, const char *word) {
  return (size_t)t.length == strlen(word) && strncasecmp(t.text, word, (size_t)t.length) == 0;
}

static const char *copy_name(program_reader *r, token t, int skipped) {
  /* Twice the limit leaves room for what the compiler adds to a name. */
  if (t.length - skipped > (memchr(t.text, '@', (size_t)t.length) ? 2 : 1) * MAX_NAME) refuse_long_name(r, t);
  return arena_string(r->m->store, t.text + skipped, (size_t)(t.length - skipped));
}

void reader_add_result(program_reader *r, token name) {
  if (r->result_count == MAX_RESULTS)
    reader_fail(r, name, "this op is past the limit of %d results", MAX_RESULTS);
  size_t count = (size_t)r->result_count;
  r->names = arena_grow(r->line_memory, r->names, count, sizeof *r->names);
  r->result_tokens = arena_grow(r->line_memory, r->result_tokens, count, sizeof *r->result_tokens);
  r->names[count] = copy_name(r, name, 1);
  name_map_expect(&r->values, name.text + 1, (size_t)name.length - 1);
  r->result_tokens[r->result_count++] = name;
}

void reader_name_op(program_reader *r, token name) {
  bool opaque = memchr(name.text, '.', (size_t)name.length) != NULL;
  r->header = op_blank(opaque ? OP_OPAQUE : op_kind_named(name.text, (size_t)name.length));
  if (r->header.kind == OP_OPAQUE) r->header.name = copy_name(r, name, 0);
  if (r->header.kind == OP_OPAQUE && !opaque)
    reader_fail(r, name, "unknown op '%s'; an op of your own needs a dot in its name, as in mylib.%s",
                r->header.name, r->header.name);
  if (opaque && name.length > 5 && strncmp(name.text + name.length - 5, "_grad", 5) == 0)
    r->header.traits |= TRAIT_GRADIENT;
  r->header.origin = r->m->op_count;
  r->header.line = name.line;
  r->header.column = (uint16_t)(name.column < UINT16_MAX ? name.column : 0);
}

void reader_add_arg(program_reader *r, token name) {
  int v = name_map_find(&r->values, name.text + 1, (size_t)name.length - 1);
  if (v < 0) reader_fail(r, name, "%s is not defined; define it on an earlier line", copy_name(r, name, 0));
  r->args = arena_grow(r->line_memory, r->args, (size_t)r->arg_count, sizeof *r->args);
  r->args[r->arg_count++] = v;
}

static void set_role(program_reader *r, token key, attr literal) {
  if (r->header.role != ROLE_UNSET) reader_fail(r, key, "the attribute 'role' is given twice; keep one");
  for (role known = ROLE_FORWARD; known <= ROLE_OPTIMIZE; known++)
    if (literal.kind == ATTR_STRING && strcasecmp(literal.string, role_name(known)) == 0)
      r->header.role = known;
  if (r->header.role == ROLE_UNSET)
    reader_fail(r, key, "role must be \"forward\", \"backward\" or \"optimize\"");
}

static void set_stage(program_reader *r, token key, attr literal) {
  if (r->header.stage != NO_STAGE) reader_fail(r, key, "the attribute 'stage' is given twice; keep one");
  if (literal.kind != ATTR_INT || literal.integer < 0 || literal.integer >= MAX_STAGES)
    reader_fail(r, key, "stage must be an integer from 0 to %d", MAX_STAGES - 1);
  r->header.stage = (int)literal.integer;
}

static void add_plain_attr(program_reader *r, token key, attr literal) {
  if (key.length > MAX_NAME) refuse_long_name(r, key);
  const attr_spec *spec =
      op_attr_spec(r->header.kind, arena_string(r->line_memory, key.text, (size_t)key.length));
  literal.key = spec ? spec->key : copy_name(r, key, 0);
  if (name_map_add(&r->attr_keys, literal.key, r->attr_count) != r->attr_count)
    reader_fail(r, key, "the attribute '%s' is given twice; keep one", literal.key);
  if (r->attr_count == MAX_RESULTS)
    reader_fail(r, key, "this op is past the limit of %d attributes", MAX_RESULTS);
  r->attrs = arena_grow(r->line_memory, r->attrs, (size_t)r->attr_count, sizeof *r->attrs);
  r->attrs[r->attr_count++] = literal;
}

void reader_add_attr(program_reader *r, token key, attr literal) {
  (token_is(key, "role") ? set_role : token_is(key, "stage") ? set_stage : add_plain_attr)(r, key, literal);
}

int64_t reader_integer(program_reader *r, token digits) {
  errno = 0;
  long long number = strtoll(digits.text, NULL, 10);
  if (errno) reader_fail(r, digits, "this integer is too large for 64 bits");
  return number;
}

attr reader_float(program_reader *r, token digits) {
  const char *spelling = copy_name(r, digits, 0);
  errno = 0;
  attr literal = attr_float(NULL, strtod(spelling, NULL));
  if (errno && isinf(literal.real)) reader_fail(r, digits, "this number is too large for 64 bits");
  literal.spelling = spelling;
  return literal;
}

attr reader_string(program_reader *r, token quoted) {
  char *string = arena_string(r->m->store, quoted.text + 1, (size_t)quoted.length - 2), *out = string;
  for (const char *in = string; *in; in++) {
    bool escaped = *in == '\\';
    char c = *(in += escaped);
    if (escaped && !strchr("\"\\nrt", c))
      reader_fail(r, quoted, "a string may hold only the escapes \\\", \\\\, \\n, \\r and \\t");
    *out++ = !escaped ? c : c == 'n' ? '\n' : c == 'r' ? '\r' : c == 't' ? '\t' : c;
  }
  *out = '\0';
  return attr_string(NULL, string);
}

attr reader_word(program_reader *r, token word) {
  if (token_is(word, "true") || token_is(word, "false")) return attr_bool(NULL, token_is(word, "true"));
  if (token_is(word, "inf") || token_is(word, "nan")) return reader_float(r, word);
  reader_fail(r, word, "a string needs double quotes: write \"%s\"", copy_name(r, word, 0));
}

void reader_open_list(program_reader *r, token bracket) {
  if (++r->depth > MAX_NESTING) reader_fail(r, bracket, "lists may nest at most %d deep", MAX_NESTING);
}

attr reader_append(program_reader *r, attr list, attr item) {
  attr *items = arena_grow(r->m->store, (attr *)list.items, (size_t)list.count, sizeof *items);
  items[list.count++] = item;
  list.items = items;
  return list;
}

void reader_start_type(program_reader *r, token element) {
  r->current_type = (type){.dtype = dtype_named(element.text, (size_t)element.length)};
  if (r->current_type.dtype == DTYPE_OTHER)
    reader_fail(r, element, "unknown type '%s'; use f32, f64, f16, bf16, i64, i32, i8, u8 or bool",
                copy_name(r, element, 0));
}

void reader_add_dim(program_reader *r, token digits) {
  int64_t size = reader_integer(r, digits);
  if (size < 0) reader_fail(r, digits, "a size cannot be negative: shapes are static");
  if (r->current_type.rank == MAX_RANK) reader_fail(r, digits, "a tensor may have at most %d axes", MAX_RANK);
  r->current_type.dims[r->current_type.rank++] = size;
}

void reader_finish_type(program_reader *r) {
  r->types = arena_grow(r->line_memory, r->types, (size_t)r->type_count, sizeof *r->types);
  r->types[r->type_count++] = module_type(r->m, &r->current_type);
}

static void define_results(program_reader *r, int first) {
  for (int i = 0; i < r->result_count; i++) {
    int defined = name_map_add(&r->values, r->names[i], first + i);
    if (defined != first + i)
      reader_fail(r, r->result_tokens[i], "%%%s is already defined on line %d; give this one another name",
                  r->names[i], value_op(r->m, defined)->line);
  }
}

static void start_line(program_reader *r) {
  arena_clear(r->line_memory);
  r->attr_keys = (name_map){.arena = r->line_memory};
  r->result_count = r->arg_count = r->attr_count = r->type_count = 0;
}

void reader_finish_op(program_reader *r) {
  if (r->type_count && r->type_count != r->result_count)
    fail_at(module_context(r->m), op_location(r->m, &r->header),
            "%s: the results number %d, but the types %d; give one type for each result", r->header.name,
            r->result_count, r->type_count);
  if (r->attr_count)
    r->header.attrs = arena_copy(r->m->store, r->attrs, (size_t)r->attr_count, sizeof *r->attrs);
  r->header.attr_count = (uint16_t)r->attr_count;
  op_draft draft = {r->header, r->args,         r->arg_count,
                    r->names,  r->result_count, r->type_count ? r->types : NULL};
  define_results(r, build_op(r->m, &draft));
  start_line(r);
}

module *read_native_program(arena *store, const source *text) {
  arena *scratch = arena_new(store);
  program_reader r = {.scratch = scratch, .values = {.arena = scratch}, .line = 1};
  r.m = module_new(store, &native_dialect, text);
  r.line_memory = arena_new(scratch);
  start_line(&r);
  program_scan_and_parse(&r);
  arena_free(scratch);
  return r.m;
}
