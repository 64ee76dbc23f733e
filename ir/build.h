/* Adding checked ops to a module. The parser and the passes both come through here, so every op in a
 * module of our dialect has the arguments, attributes and types that its kernel expects. */
#ifndef IR_BUILD_H
#define IR_BUILD_H

#include "ir/module.h"

typedef struct op_draft {
  op header;
  const int *args;
  int arg_count;
  const char *const *names; /* of the results; the module borrows them */
  int result_count;
  const type *const *types; /* of the results, where given; else NULL */
} op_draft;

/* Checks the op against the op table, infers its types, and appends it. Returns its first result, or
 * NO_VALUE. */
int build_op(module *m, const op_draft *draft);

/* The same for an op with one result, or with none where `name` is NULL. `given` may be NULL. */
int build_value(module *m, op header, const int *args, int arg_count, const char *name, const type *given);

/* A list of values as two arguments: build_value(m, header, VALUES(dy, x), name, NULL). */
#define VALUES(...) (const int[]){__VA_ARGS__}, (int)(sizeof((const int[]){__VA_ARGS__}) / sizeof(int))

#endif
