/* The state and actions behind program.l and program.y. */
#ifndef GRAMMAR_TEXT_PROGRAM_READER_H
#define GRAMMAR_TEXT_PROGRAM_READER_H

#include "ir/base/name_map.h"
#include "ir/base/scanner_memory.h"
#include "ir/module.h"

typedef struct token {
  const char *text; /* in the source */
  int length, line, column;
} token;

typedef struct program_reader {
  module *m;
  arena *scratch;
  name_map values;

  size_t filled, offset, line_start;
  int line, depth;
  bool finished;
  token latest;

  /* The op being read. Its lists live in `line_memory`. */
  arena *line_memory;
  op header;
  token *result_tokens;
  const char **names;
  int *args;
  attr *attrs;
  name_map attr_keys;
  const type **types;
  type current_type;
  int result_count, arg_count, attr_count, type_count;
} program_reader;

/* Parses pipesplit's text into a module that lives in `store`. */
module *read_native_program(arena *store, const source *text);

void program_scan_and_parse(program_reader *r);

/* For the scanner. */
int reader_fill(program_reader *r, char *buffer, size_t room);
static inline token reader_advance(program_reader *r, size_t length) {
  token next = {r->m->source->text + r->offset, (int)length, r->line, (int)(r->offset - r->line_start) + 1};
  r->offset += length;
  return r->latest = next;
}
void reader_next_line(program_reader *r);
/* True the first time, so that the last line needs no line end. */
bool reader_finish_line(program_reader *r, token *end);
noreturn void reader_refuse_character(program_reader *r, token at);
noreturn void reader_fail(program_reader *r, token at, const char *format, ...) PRINTF_LIKE(3);

/* For the parser. */
void reader_add_result(program_reader *r, token name);
void reader_name_op(program_reader *r, token name);
void reader_add_arg(program_reader *r, token name);
void reader_add_attr(program_reader *r, token key, attr literal);
int64_t reader_integer(program_reader *r, token digits);
attr reader_float(program_reader *r, token digits);
attr reader_string(program_reader *r, token quoted);
attr reader_word(program_reader *r, token word);
void reader_open_list(program_reader *r, token bracket);
attr reader_append(program_reader *r, attr list, attr item);
void reader_start_type(program_reader *r, token element);
void reader_add_dim(program_reader *r, token digits);
void reader_finish_type(program_reader *r);
void reader_finish_op(program_reader *r);

#endif
