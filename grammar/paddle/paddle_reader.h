/* The state and actions behind paddle.l and paddle.y. */
#ifndef GRAMMAR_PADDLE_PADDLE_READER_H
#define GRAMMAR_PADDLE_PADDLE_READER_H

#include "grammar/paddle/paddle_builder.h"
#include "ir/base/scanner_memory.h"

typedef struct span {
  const char *text; /* in the source */
  int length, line, column;
} span;

typedef struct paddle_reader {
  paddle_builder b;
  const char *filled, *at, *limit, *line_start;
  int line;
  span latest;
  bool ended;

  span gathered;          /* the type or attribute that is being scanned */
  const char *string_end; /* of the string that is being scanned */
  int brackets;

  int checked_operands;
  name_map attr_spellings;
  attr *known_attrs;
} paddle_reader;

void paddle_scan_and_parse(paddle_reader *r);

/* For the scanner. */
int paddle_fill(paddle_reader *r, char *buffer, size_t room);
span paddle_advance(paddle_reader *r, int length);
void paddle_next_line(paddle_reader *r);
void paddle_open_string(paddle_reader *r);
/* What has been gathered, up to `end`. */
span paddle_gathered(const paddle_reader *r, const char *end);
noreturn void paddle_fail(paddle_reader *r, span at, const char *format, ...) PRINTF_LIKE(3);

/* For the parser. */
void paddle_add_result(paddle_reader *r, span name);
void paddle_name_op(paddle_reader *r, span name);
void paddle_note_id(paddle_reader *r, span id);
void paddle_add_operand(paddle_reader *r, span name);
/* `entry` is key:value. */
void paddle_add_attr(paddle_reader *r, span entry);
void paddle_check_operand_type(paddle_reader *r, span spelling);
void paddle_finish_operand_types(paddle_reader *r);
void paddle_add_result_type(paddle_reader *r, span spelling);
void paddle_open_region(paddle_reader *r, bool after_else);
void paddle_finish_loop(paddle_reader *r);
void paddle_finish_argument(paddle_reader *r, span name);
void paddle_finish_keyword(paddle_reader *r, span name);

#endif
