/* The tokens of pipesplit's program text. */
%top{
#include "grammar/text/program_reader.h"
}

%{
#include "program.tab.h"

#define YYSTYPE PROGRAM_STYPE
#define YY_INPUT(buffer, result, room) (result) = reader_fill(yyextra, buffer, (size_t)(room))
#define YY_READ_BUF_SIZE (1 << 30)
/* flex's own handler exits the process. */
#define YY_FATAL_ERROR(message) fail(module_context(yyget_extra(yyscanner)->m), PS_ERROR_MEMORY, "%s", message)
#define YY_USER_ACTION yylval->token = reader_advance(yyextra, (size_t)yyleng);
%}

%option reentrant bison-bridge prefix="program_" extra-type="program_reader *"
%option noyywrap nounput noinput never-interactive nodefault 8bit fast
%option noyyalloc noyyrealloc noyyfree

DIGITS   [0-9]+
EXPONENT [eE][-+]?{DIGITS}

%%

[ \t\r\f\v]+|"\xc2\xa0"|"\xef\xbb\xbf" ;
#[^\n]*                            ;
\n                                 { reader_next_line(yyextra); return NEWLINE; }
%[A-Za-z0-9_.@]+                   return VALUE;
[-+]?{DIGITS}                      return INTEGER;
[-+]?({DIGITS}"."[0-9]*|"."{DIGITS}){EXPONENT}? |
[-+]?{DIGITS}{EXPONENT}            |
[-+](?i:inf)                       return FLOAT;
\"([^"\\\n]|\\.)*\"                return STRING;
\"                                 reader_fail(yyextra, yylval->token, "this string has no closing quote");
[A-Za-z_][A-Za-z0-9_.]*            return WORD;
[=(){}\[\],:]                      return yytext[0];
.                                  reader_refuse_character(yyextra, yylval->token);
<<EOF>>                            return reader_finish_line(yyextra, &yylval->token) ? NEWLINE : 0;

%%

void *yyalloc(yy_size_t bytes, yyscan_t scanner) { return yyrealloc(NULL, bytes, scanner); }

void *yyrealloc(void *block, yy_size_t bytes, yyscan_t scanner) {
  return scanner_reallocate(yyget_extra(scanner)->scratch, block, bytes);
}

void yyfree(void *block, yyscan_t scanner) { (void)block, (void)scanner; /* the arena frees it */ }

void program_scan_and_parse(program_reader *reader) {
  yyscan_t scanner;
  yylex_init_extra(reader, &scanner);
  program_parse(scanner, reader);
}
