/* Reading Paddle's formats. A dump may stand among log lines. */
#ifndef GRAMMAR_PADDLE_PADDLE_H
#define GRAMMAR_PADDLE_PADDLE_H

#include "ir/module.h"

typedef enum paddle_syntax { NOT_PADDLE, PADDLE_TEXT, PADDLE_JSON } paddle_syntax;

/* Where a text holds a program of Paddle's; for printed text, what lies between its outer braces. */
typedef struct paddle_dump {
  paddle_syntax syntax;
  size_t start, end;
  bool unclosed; /* printed text opens a brace that it never closes */
} paddle_dump;

paddle_dump paddle_find_dump(ps_context *context, const source *text);

/* The modules live in `store`. */
module *read_paddle_text(arena *store, const source *text, paddle_dump dump);
module *read_paddle_json(arena *store, const source *text, paddle_dump dump);

#endif
