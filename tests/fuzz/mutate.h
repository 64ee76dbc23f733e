/* Mutations that keep an input well formed, so that it gets past the parser to what lies behind. */
#ifndef TESTS_FUZZ_MUTATE_H
#define TESTS_FUZZ_MUTATE_H

#include "tests/fuzz/fuzz.h"

typedef struct mutation {
  arena *arena; /* of the results; a trap is open on it */
  uint64_t state;
} mutation;

/* A random number; 0 where `count` is. */
int below(mutation *m, int count);
#define ONE_OF(m, items) (items)[below(m, sizeof(items) / sizeof *(items))]
/* Mostly small; else at the edge of a type or a limit. */
const char *some_number(mutation *m);

typedef bytes mutator(mutation *m, bytes text);
/* Any text: its numbers, words, lines, and the items between its commas. */
mutator mutate_text;
/* Our program text: that, and new ops, arguments, attributes and types. */
mutator mutate_program;
/* Paddle's text: that, and other types and absent operands. */
mutator mutate_paddle_text;
/* Plans: their jobs and programs, with what the reader checks for consistency put right. */
mutator mutate_plans;

/* `part` lies in `text`. */
bytes replace_part(mutation *m, bytes text, bytes part, const char *with);
/* Each number or word that is `old`. */
bytes replace_all(mutation *m, bytes text, bytes old, const char *with);
const char *string_of(mutation *m, bytes part);

typedef enum token_kind { TOKEN_NUMBER, TOKEN_NAME /* with a % */, TOKEN_WORD, TOKEN_OTHER } token_kind;
/* These are empty where there is none. A line has its line feed. */
bytes some_token(mutation *m, bytes text, token_kind kind);
bytes some_line(mutation *m, bytes text);

#endif
