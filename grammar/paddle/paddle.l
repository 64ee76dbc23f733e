/* The tokens of the text that Paddle prints. A type, and an attribute with its value, are one token each,
 * found by balancing brackets: every dialect prints its own, and they are kept as written. */
%top{
#include "grammar/paddle/paddle_reader.h"
}

%{
#include "paddle.tab.h"

#define YYSTYPE PADDLE_STYPE
#define YY_INPUT(buffer, result, room) (result) = paddle_fill(yyextra, buffer, (size_t)(room))
#define YY_READ_BUF_SIZE (1 << 30)
/* flex's own handler exits the process. */
#define YY_FATAL_ERROR(message) fail(yyget_extra(yyscanner)->b.store->context, PS_ERROR_MEMORY, "%s", message)
#define YY_USER_ACTION *yylval = paddle_advance(yyextra, (int)yyleng);

static const char cut_short[] = "this line stops in the middle of %s; the dump may be cut short";
%}

%option reentrant bison-bridge prefix="paddle_" extra-type="paddle_reader *"
%option noyywrap nounput noinput never-interactive nodefault 8bit full
%option noyyalloc noyyrealloc noyyfree

%x IN_TYPE IN_ATTRIBUTES IN_VALUE IN_STRING

BLANK [ \t\r\f\v]
NAME  [A-Za-z_][A-Za-z0-9_.]*

%%

{BLANK}+|"\xc2\xa0"|"//"[^\n]*  ;
\n                              paddle_next_line(yyextra);
"{"{BLANK}*("//"[^\n]*)?\n      { paddle_next_line(yyextra); return REGION; }
"{"                             { BEGIN(IN_ATTRIBUTES); return '{'; }
"%kwarg_"[^,(){}\n]*            |
%[A-Za-z0-9_.@]+                return VALUE;
"<<NULL VALUE>>"                return NULL_VALUE;
"<<"(NULL|UNKNOWN)" TYPE>>"     return TYPE;
"^kw:"                          return KEYWORDS;
"->"                            return ARROW;
"else"                          return ELSE;
"cond="                         return CONDITION;
"inputs="                       return INPUTS;
"[id:"[0-9]+"]"                 return ID;
\"[^"\n]*\"                     return QUOTED;
{NAME}                          return WORD;
{NAME}[<\[]                     { yyextra->gathered = *yylval; yyextra->brackets = 1; BEGIN(IN_TYPE); }
[=(),:^}]                       return yytext[0];
.                               paddle_fail(yyextra, *yylval, "this is no part of an op; the dump may be cut short or edited here");

<IN_TYPE>{
[<\[]                           yyextra->brackets++;
[>\]]                           { if (--yyextra->brackets == 0) {
                                    *yylval = paddle_gathered(yyextra, yyextra->at);
                                    BEGIN(INITIAL);
                                    return TYPE;
                                  } }
[^<>\[\]\n]+                    ;
\n                              paddle_fail(yyextra, yyextra->gathered, cut_short, "a type");
<<EOF>>                         paddle_fail(yyextra, yyextra->gathered, cut_short, "a type");
}

<IN_ATTRIBUTES>{
{BLANK}+|,                      ;
[^ \t\r\f\v\n,:{}"]+{BLANK}*:   { yyextra->gathered = *yylval; yyextra->brackets = 0; BEGIN(IN_VALUE); }
"}"                             { BEGIN(INITIAL); return '}'; }
.|\n                            paddle_fail(yyextra, *yylval, "expected an attribute, as name:value; the dump may be cut short");
<<EOF>>                         paddle_fail(yyextra, yyextra->latest, cut_short, "an op");
}

<IN_VALUE>{
[(\[{]                          yyextra->brackets++;
[)\]]                           yyextra->brackets -= yyextra->brackets > 0;
[,}]                            { if (yyextra->brackets == 0) {
                                    yyless(0);
                                    *yylval = paddle_gathered(yyextra, --yyextra->at);
                                    BEGIN(IN_ATTRIBUTES);
                                    return ATTRIBUTE;
                                  }
                                  yyextra->brackets -= yytext[0] == '}'; }
\"                              { paddle_open_string(yyextra); BEGIN(IN_STRING); }
[^()\[\]{},"\n]+                ;
\n                              paddle_fail(yyextra, yyextra->gathered, cut_short, "an attribute");
<<EOF>>                         paddle_fail(yyextra, yyextra->gathered, cut_short, "an attribute");
}

<IN_STRING>{
\"                              if (yyextra->at == yyextra->string_end) BEGIN(IN_VALUE);
\n                              paddle_next_line(yyextra);
[^"\n]+                         ;
}

<INITIAL,IN_STRING><<EOF>>      { yyextra->ended = true; return 0; }

%%

void *yyrealloc(void *block, yy_size_t bytes, yyscan_t scanner) {
  return scanner_reallocate(yyget_extra(scanner)->b.scratch, block, bytes);
}
void *yyalloc(yy_size_t bytes, yyscan_t scanner) { return yyrealloc(NULL, bytes, scanner); }
void yyfree(void *block, yyscan_t scanner) { (void)block, (void)scanner; /* the arena frees it */ }

void paddle_scan_and_parse(paddle_reader *r) {
  yyscan_t scanner;
  yylex_init_extra(r, &scanner);
  paddle_parse(scanner, r);
}
