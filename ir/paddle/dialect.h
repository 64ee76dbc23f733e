/* Paddle's PIR as a dialect. Every op is opaque and keeps its attributes and types as they were spelled.
 *
 * A block is a module, and so is each block of an op's regions. What a block gets from outside stands in it
 * as an op with no origin: a keyword argument (TRAIT_TAKES), a positional argument, or a capture. The outer
 * values that an op's regions capture follow its operands among its arguments, so the op moves whole. */
#ifndef IR_PADDLE_DIALECT_H
#define IR_PADDLE_DIALECT_H

#include <string.h>

#include "ir/dialect.h"

extern const dialect paddle_text_dialect, paddle_json_dialect;

/* By name, since each library may have its own copy of the tables. */
static inline bool is_paddle(const module *m) {
  return strncmp(m->dialect->name, "Paddle", strlen("Paddle")) == 0;
}
static inline bool is_paddle_json(const module *m) {
  return strcmp(m->dialect->name, paddle_json_dialect.name) == 0;
}

/* A module's `extra`. */
typedef struct paddle_format {
  bool typed_numbers;    /* text: (Int32)1, not 1 */
  bool keywords_in_line; /* text: names follow ^kw: on its own line */
  const char *base_code; /* JSON: the header, as written */
} paddle_format;

typedef enum paddle_form {
  PADDLE_PLAIN,     /* "name" (operands) {attributes} : (types) -> types */
  PADDLE_BRANCH,    /* the same without the operands' types */
  PADDLE_LOOP,      /* "name" (cond=%c, inputs=...), with no types at all */
  PADDLE_PARAMETER, /* JSON's short form */
  PADDLE_KEYWORD,
  PADDLE_ARGUMENT,
  PADDLE_CAPTURE,
} paddle_form;

/* JSON's lists of attributes, in the order in which an op holds them. Those added later go into the first
 * list that the op's form leaves open. */
enum { PADDLE_LIST_A, PADDLE_LIST_OA, PADDLE_LIST_DA, PADDLE_LIST_QA, PADDLE_LIST_COUNT };
extern const char *const paddle_list_keys[PADDLE_LIST_COUNT];

/* The flags of JSON's short form, as the attributes that they stand for. */
enum { PADDLE_PARAMETER_FLAGS = 3 };
extern const char *const paddle_parameter_flags[2][PADDLE_PARAMETER_FLAGS];

typedef struct paddle_region {
  const module **blocks;
  int block_count;
  bool after_else;
} paddle_region;

/* Whether the attribute says where its op's results live, or for how long. */
bool paddle_describes_storage(const char *key);

/* An op's `extra`; all zero where it has none. */
typedef struct paddle_op {
  paddle_form form;
  int captures;        /* how many of its last arguments are not operands */
  int position;        /* of a capture, among the arguments of the op that owns its block */
  const attr *storage; /* of an op with many attributes: the few that each of its results is asked for */
  int storage_count;
  const paddle_region *regions;
  int region_count;
  bool hides_message; /* a region holds a send or a receive */
  const char *key;    /* of a keyword argument */

  bool bare_name, no_attributes; /* text: no quotes; not even {} */
  bool states_type;              /* text: a keyword argument may have to print its type */
  const char *id;                /* text: such as [id:12] */

  int list_ends[PADDLE_LIST_COUNT]; /* JSON */
  unsigned lists;                   /* JSON: those that are present, as bits */
  const char *other_members;        /* JSON: those that we do not know, each after a comma */
} paddle_op;

const paddle_op *paddle_details(const op *o);
static inline int paddle_operand_count(const op *o) { return o->arg_count - paddle_details(o)->captures; }
/* Paddle prints no attributes for a loop. Its role and chunk are those of the op before it, which as a rule
 * makes its condition. */
static inline bool paddle_hides_attrs(const op *o) {
  return paddle_details(o)->form == PADDLE_LOOP && !o->attr_count;
}
/* An op that stands for a value from outside its block. */
op paddle_input(arena *store, paddle_op details);
static inline bool paddle_is_input(const op *o) { return paddle_details(o)->form >= PADDLE_KEYWORD; }

/* The type of an unwanted result, which takes no memory; and of a value whose type the text never gives. */
extern const type paddle_text_null_type, paddle_json_null_type, paddle_unknown_type;
static inline bool paddle_is_null(const type *t) {
  return t->spelling && (strcmp(t->spelling, paddle_text_null_type.spelling) == 0 ||
                         strcmp(t->spelling, paddle_json_null_type.spelling) == 0);
}

unsigned paddle_traits(const char *name);
/* The name without its dialect: "matmul". */
const char *paddle_short_name(const op *o);
/* Whether the op's first result takes the place of its first operand. */
bool paddle_works_in_place(const op *o);
/* Whether it is a sum over a group, on the stream that computes. */
bool paddle_may_overlap(const op *o);
#define COMPUTE_STREAM "default"
/* The stream that an op of any dialect runs on. */
const char *op_stream(const op *o);
/* -1 where the op has none. */
int64_t paddle_chunk_id(const op *o);
/* Whether the op's role was filled in, so that its op_role has to be written anew. */
bool paddle_role_is_new(const op *o);
/* The dialects that JSON writes as a digit, in that order. */
enum { PADDLE_DIALECT_COUNT = 5 };
extern const char *const paddle_dialect_names[PADDLE_DIALECT_COUNT];

void paddle_print_text(writer *out, const module *m);
void paddle_print_json(writer *out, const module *m);

#endif
