/* What the readers of Paddle's text and JSON share: building blocks in blocks, and checking their ops. */
#ifndef GRAMMAR_PADDLE_PADDLE_BUILDER_H
#define GRAMMAR_PADDLE_PADDLE_BUILDER_H

#include "ir/base/name_map.h"
#include "ir/paddle/dialect.h"

/* A block being read, with the op that is being read in it. */
typedef struct paddle_scope {
  struct paddle_scope *outer;
  arena *memory;
  module *m;
  name_map values, keywords;
  int depth, origins;

  arena *op_memory; /* cleared after each op */
  op header;
  paddle_op details;
  const char **names;
  const type **types;
  int *args;
  attr *attrs;
  name_map attr_keys;
  int name_count, type_count, arg_count, attr_count;
} paddle_scope;

typedef struct paddle_builder {
  arena *store, *scratch;
  paddle_format *format;
  paddle_scope *scope;

  /* Each spelling is parsed and stored once. */
  name_map op_names, type_spellings;
  op *known_ops;
  const type **known_types;
} paddle_builder;

void builder_start(paddle_builder *b, arena *store, const dialect *syntax, const source *text);
/* Frees the builder's own memory. */
module *builder_finish(paddle_builder *b);

/* Fails at the op that is being read. */
noreturn void builder_fail(const paddle_builder *b, const char *format, ...) PRINTF_LIKE(2);
void builder_locate_op(paddle_builder *b, int line, int column);
void builder_name_op(paddle_builder *b, const char *name, size_t length);
/* `name` must last as long as the module. */
void builder_add_result(paddle_builder *b, const char *name);
void builder_add_type(paddle_builder *b, const type *t);
void builder_add_operand(paddle_builder *b, int v);
void builder_add_attr(paddle_builder *b, attr added);
void builder_finish_op(paddle_builder *b);
/* The same for an argument of the block, whose name and type were added as a result's. `key` is NULL for a
 * positional one. */
void builder_finish_input(paddle_builder *b, const char *key);

/* The value of that name, captured from an outer block where need be; or NO_VALUE. */
int builder_find_value(paddle_builder *b, const char *name, size_t length);
/* Gives a type to a value that has none yet, and to the outer values that it stands for. */
void builder_learn_type(paddle_builder *b, int v, const type *t);
/* The type of that spelling. `*fresh` is set the first time, for the caller to fill in. */
const type *builder_type(paddle_builder *b, const char *spelling, size_t length, type **fresh);

/* Regions follow all of an op's operands. */
void builder_add_region(paddle_builder *b, bool after_else);
void builder_open_block(paddle_builder *b);
void builder_close_block(paddle_builder *b);

#endif
