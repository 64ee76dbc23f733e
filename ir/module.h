/* A module: ops in program order, and the values that they make. Both are indices into arrays, so a
 * pointer to either lasts only until the next op is added. A pass takes a module and builds a new one. */
#ifndef IR_MODULE_H
#define IR_MODULE_H

#include "ir/base/context.h"
#include "ir/op_table.h"
#include "ir/type.h"
#include "pipesplit/module.h"

/* Paddle's numbers. */
typedef enum role { ROLE_UNSET = -1, ROLE_FORWARD, ROLE_BACKWARD, ROLE_OPTIMIZE } role;

enum { NO_VALUE = -1, NO_STAGE = -1, NO_OP = -1 };

typedef struct value {
  const char *name; /* without the % */
  const type *type;
  int op; /* that makes it */
} value;

typedef struct op {
  const char *name;
  const attr *attrs;
  const void *extra; /* the dialect's own, such as an op's regions, or in ours the host's handle */
  int first_arg, arg_count, first_result;
  int stage;  /* a mark in a source program; after `partition`, where the op runs */
  int origin; /* the source program's op that this one is, or was made for; or NO_OP */
  int line;
  uint16_t column, result_count, attr_count, traits;
  uint8_t kind; /* an op_kind */
  int16_t role;
} op;

typedef struct module_size {
  int ops, values, args;
} module_size;

/* The Hugging Face model that a program was made from. */
typedef struct model_files {
  const source *config;
  const char *folder; /* whose weights a run starts from; NULL where only the config was named */
} model_files;

typedef struct ps_module {
  arena *store;  /* names, types and attributes: shared with the modules derived from this one */
  arena *tables; /* this struct and its arrays; a child of `store` */
  const struct dialect *dialect;
  const void *extra; /* the dialect's own, such as a format version; passed on to derived modules */
  const source *source;
  const model_files *model; /* or NULL; passed on to derived modules */
  int model_ops;            /* how many ops that made, while a layout may still set its sizes; else 0 */
  op *ops;
  value *values;
  int *args; /* values; another dialect's absent operand is NO_VALUE */
  int op_count, value_count, arg_count;
  module_size room; /* of the three arrays */
  const type *recent_types[64];
  struct name_index *name_index; /* the public builder's; or NULL */
} module;

/* The module lives until `store` is freed, or until module_release. */
module *module_new(arena *store, const struct dialect *dialect, const source *text);
/* An empty module that may borrow from `from`, and so must not outlive from's store. */
module *module_derive(arena *store, const module *from);
void module_release(module *m);
/* Releases a pass's input as its result takes over. */
static inline module *module_replace(module *input, module *result) {
  module_release(input);
  return result;
}
/* Makes room for that much in all. Arrays grow by themselves, but copying large ones as they do is slow. */
void module_reserve(module *m, module_size wanted);
static inline module_size size_of_module(const module *m) {
  return (module_size){m->op_count, m->value_count, m->arg_count};
}
static inline void count_op(module_size *size, const op *o) {
  *size = (module_size){size->ops + 1, size->values + o->result_count, size->args + o->arg_count};
}

static inline ps_context *module_context(const module *m) { return m->store->context; }
static inline const int *op_args(const module *m, const op *o) { return m->args + o->first_arg; }
static inline const type *value_type(const module *m, int v) { return m->values[v].type; }
static inline const op *value_op(const module *m, int v) { return &m->ops[m->values[v].op]; }
static inline const type *arg_type(const module *m, const op *o, int i) {
  return value_type(m, op_args(m, o)[i]);
}
static inline const type *result_type(const module *m, const op *o, int i) {
  return value_type(m, o->first_result + i);
}
static inline location op_location(const module *m, const op *o) {
  return (location){m->source, o->line, o->column};
}
/* Whether the op is in the form that adds to its last argument. */
static inline bool op_accumulates(const op *o) { return (o->traits & TRAIT_ACCUMULATES) && !o->result_count; }

/* The value that the op gives a name outside the module, or NO_VALUE. */
static inline int op_shared_value(const module *m, const op *o) {
  if (o->traits & TRAIT_KEEPS) return o->arg_count ? op_args(m, o)[0] : NO_VALUE;
  return (o->traits & (TRAIT_NAMED | TRAIT_TAKES)) && o->result_count ? o->first_result : NO_VALUE;
}

/* A lasting copy of a type; equal types mostly share one. */
const type *module_type(module *m, const type *t);

/* An op of this kind with no role, stage, origin or place, for the caller to fill in. */
op op_blank(op_kind kind);
/* An op of this kind with the role, stage, origin, handle and place of `like`. */
op op_like(op_kind kind, const op *like);

/* Appends an op, unchecked and as yet with no results; module_add_result then gives it each. */
int module_add_op(module *m, const op *header, const int *args, int arg_count);
int module_add_result(module *m, const char *name, const type *t);
/* Appends a copy of from's op. `map` turns from's values into m's: it is read for the arguments, and written
 * for the results. */
int module_copy_op(module *m, const module *from, const op *o, int *map);

/* A copy, with the same numbers for ops and values. */
module *copy_module(arena *store, const module *m);

/* Sets an attribute, on a copy of the op's list. */
void op_set_attr(arena *store, op *o, attr added);

static inline op op_with(const module *m, op header, attr added) {
  op_set_attr(m->store, &header, added);
  return header;
}
/* NULL where the op does not state it. */
const attr *op_attr(const op *o, const char *key);
/* These give the op table's default where the op does not state one. */
int64_t op_int(const op *o, const char *key);
double op_float(const op *o, const char *key);
bool op_bool(const op *o, const char *key);
const char *op_string(const op *o, const char *key); /* NULL where absent */
bool op_string_is(const op *o, const char *key, const char *choice);

static inline bool host_says(const op *o, const char *key) {
  const attr *said = op_attr(o, key);
  return said && said->kind == ATTR_BOOL && said->integer;
}
/* Whether the host says that an opaque op's gradients can be computed one at a time: by the gradient op with
 * the attribute `only`, the number of its one result among those that it would otherwise have. */
static inline bool op_is_divisible(const op *o) { return o->kind == OP_OPAQUE && host_says(o, "divisible"); }
/* Whether it may be run again in place of keeping its results. Of an opaque op only the host can say so. */
static inline bool op_is_repeatable(const op *o) {
  return o->kind != OP_OPAQUE || host_says(o, "repeatable");
}
static inline bool op_draws(const op *o) {
  return o->kind == OP_DROPOUT || (o->kind == OP_ATTENTION && op_float(o, "dropout") > 0);
}

const char *role_name(role r);
/* Such as "linear (%h, line 12)". */
const char *describe_op(arena *a, const module *m, const op *o);

#endif
