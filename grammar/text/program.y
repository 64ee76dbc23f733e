/* pipesplit's program text, one op a line:
 *   [%result, ... =] op[(%arg, ...)] [{key = value, ...}] [: type, ...] */
%require "3.6"
%define api.pure full
%define api.prefix {program_}
%define parse.error detailed
%define parse.lac full
%param {void *scanner}
%parse-param {program_reader *reader}

%code requires {
#include "grammar/text/program_reader.h"
}

%code {
/* Lists nest at most MAX_NESTING deep, so the stack never has to grow. */
#define YYINITDEPTH (8 * MAX_NESTING)
#define YYMAXDEPTH YYINITDEPTH

int program_lex(PROGRAM_STYPE *value, void *scanner);

static void program_error(void *scanner, program_reader *reader, const char *message) {
  (void)scanner;
  reader_fail(reader, reader->latest, "%s", message);
}
}

%union {
  token token;
  attr attr;
}

%token <token> VALUE "%name" WORD "word" INTEGER "integer" FLOAT "number" STRING "string"
%token <token> NEWLINE "end of line" '['
%type <attr> literal items some_items

%%

program: %empty | program line NEWLINE;

line: %empty | results name args attrs types { reader_finish_op(reader); };

results: %empty | result_list '=';
result_list:
  VALUE                   { reader_add_result(reader, $1); }
| result_list ',' VALUE   { reader_add_result(reader, $3); };

name: WORD                { reader_name_op(reader, $1); };

args: %empty | '(' ')' | '(' arg_list comma ')';
arg_list:
  VALUE                   { reader_add_arg(reader, $1); }
| arg_list ',' VALUE      { reader_add_arg(reader, $3); };

comma: %empty | ',';

attrs: %empty | '{' '}' | '{' attr_list comma '}';
attr_list: attr | attr_list ',' attr;
attr: WORD '=' literal    { reader_add_attr(reader, $1, $3); };

literal:
  INTEGER                 { $$ = attr_int(NULL, reader_integer(reader, $1)); }
| FLOAT                   { $$ = reader_float(reader, $1); }
| STRING                  { $$ = reader_string(reader, $1); }
| WORD                    { $$ = reader_word(reader, $1); }
| '['                     { reader_open_list(reader, $1); }
  items ']'               { $$ = $3; reader->depth--; };
items:
  %empty                  { $$ = (attr){.kind = ATTR_LIST}; }
| some_items comma        { $$ = $1; };
some_items:
  literal                 { $$ = reader_append(reader, (attr){.kind = ATTR_LIST}, $1); }
| some_items ',' literal  { $$ = reader_append(reader, $1, $3); };

types: %empty | ':' type_list;
type_list: type | type_list ',' type;
type: element shape       { reader_finish_type(reader); };
element: WORD             { reader_start_type(reader, $1); };
shape: %empty | '[' ']' | '[' dims comma ']';
dims:
  INTEGER                 { reader_add_dim(reader, $1); }
| dims ',' INTEGER        { reader_add_dim(reader, $3); };
