/* What lies between the outer braces of the text that Paddle prints:
 *   (%result, ...) = "name" (%operand, ...) {key:value,...} : (type, ...) -> type, ... */
%require "3.6"
%define api.pure full
%define api.prefix {paddle_}
%define api.value.type {span}
%define parse.error detailed
%param {void *scanner}
%parse-param {paddle_reader *r}

%code requires {
#include "grammar/paddle/paddle_reader.h"
}

%code {
/* Regions nest at most MAX_NESTING deep, so the stack never has to grow. */
#define YYINITDEPTH (16 * (MAX_NESTING + 2))
#define YYMAXDEPTH YYINITDEPTH

int paddle_lex(PADDLE_STYPE *value, void *scanner);

static void paddle_error(void *scanner, paddle_reader *r, const char *message) {
  (void)scanner;
  if (r->ended) paddle_fail(r, r->latest, "the program stops in the middle of an op; the dump is cut short");
  paddle_fail(r, r->latest, "%s", message);
}
}

%token VALUE "%name" NULL_VALUE "<<NULL VALUE>>" QUOTED "quoted name" WORD "word" TYPE "type" ID "[id:N]"
%token ATTRIBUTE "attribute" REGION "start of a region" KEYWORDS "^kw:" ARROW "->" ELSE "else"
%token CONDITION "cond=" INPUTS "inputs="

%%

block: arguments keywords ops;

arguments: %empty | '^' argument_list;
argument_list: argument | argument_list ',' argument;
argument: VALUE attributes          { paddle_finish_argument(r, $1); };

keywords: %empty | KEYWORDS | KEYWORDS keyword_list;
keyword_list: keyword | keyword_list keyword | keyword_list ',' keyword;
keyword: VALUE attributes own_type  { paddle_finish_keyword(r, $1); };
own_type: %empty | ':' result_type;

ops: %empty | ops op                { builder_finish_op(&r->b); };

op:
  head '(' operands ')' attributes signature regions
| head '(' CONDITION operand ',' INPUTS operands ')' attributes region
                                    { paddle_finish_loop(r); };

head: '(' results ')' '=' name id;
results: %empty | result_list;
result_list:
  VALUE                             { paddle_add_result(r, $1); }
| result_list ',' VALUE             { paddle_add_result(r, $3); };
name:
  QUOTED                            { paddle_name_op(r, $1); }
| WORD                              { paddle_name_op(r, $1); };
id: %empty | ID                     { paddle_note_id(r, $1); };

operands: %empty | operand_list;
operand_list: operand | operand_list ',' operand;
operand:
  VALUE                             { paddle_add_operand(r, $1); }
| NULL_VALUE                        { builder_add_operand(&r->b, NO_VALUE); };

attributes:
  %empty                            { r->b.scope->details.no_attributes = true; }
| '{' attribute_list '}';
attribute_list: %empty | attribute_list ATTRIBUTE { paddle_add_attr(r, $2); };

signature:
  ':' '(' operand_types ')' ARROW result_types { paddle_finish_operand_types(r); }
| ARROW result_types                { r->b.scope->details.form = PADDLE_BRANCH; };
operand_types: %empty | operand_type_list;
operand_type_list: operand_type | operand_type_list ',' operand_type;
operand_type: type                  { paddle_check_operand_type(r, $1); };
result_types: %empty | result_type_list;
result_type_list: result_type | result_type_list ',' result_type;
result_type: type                   { paddle_add_result_type(r, $1); };
type: TYPE | WORD;

regions: %empty | regions region;
region: opening block '}'           { builder_close_block(&r->b); };
opening:
  REGION                            { paddle_open_region(r, false); }
| ELSE REGION                       { paddle_open_region(r, true); };
