/* What we understand of the types and attribute values in Paddle's text, in each of its spellings. */
#ifndef GRAMMAR_PADDLE_PADDLE_SPELLING_H
#define GRAMMAR_PADDLE_PADDLE_SPELLING_H

#include "ir/module.h"

/* Fills in a dense tensor's element type and shape from t->spelling; leaves any other type as it is. */
void understand_paddle_type(arena *store, type *t);
/* The attribute borrows `spelling`. A bare word, such as float32, is a string. */
attr understand_paddle_attr(arena *store, const char *spelling);
/* After the string whose opening quote is at `quote`; NULL if it does not close before `limit`. */
const char *paddle_string_end(const char *quote, const char *limit);

#endif
