/* Reading a program in any syntax that we know. */
#ifndef GRAMMAR_READ_H
#define GRAMMAR_READ_H

#include "ir/module.h"

/* Tells the syntax by content. The module lives in `store`, as `text` must. */
module *read_program(arena *store, const source *text);

#endif
