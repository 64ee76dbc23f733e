/* Building a module op by op, and reading one back in the same terms. See docs/embedding.md. */
#ifndef PIPESPLIT_BUILD_H
#define PIPESPLIT_BUILD_H

#include "pipesplit/dtype.h"
#include "pipesplit/module.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A module numbers its values from 0, in the order in which its ops make them. */
typedef int ps_value;

typedef struct ps_type {
  ps_dtype dtype;
  int rank;
  const int64_t *shape; /* a Paddle program may have -1 for an open size */
} ps_type;

typedef enum ps_attribute_kind {
  PS_ATTRIBUTE_INT,
  PS_ATTRIBUTE_FLOAT,
  PS_ATTRIBUTE_BOOL, /* held in `integer` */
  PS_ATTRIBUTE_STRING,
  PS_ATTRIBUTE_LIST,
  PS_ATTRIBUTE_OTHER, /* only in a Paddle program; `string` is its spelling */
} ps_attribute_kind;

typedef struct ps_attribute {
  const char *key; /* not read for an item of a list */
  ps_attribute_kind kind;
  int64_t integer;
  double real;
  const char *string;
  const struct ps_attribute *items;
  size_t item_count;
} ps_attribute;

/* Numeric attributes that tell the planner what an opaque op costs for one micro-batch. */
#define PS_HINT_FORWARD "ps.forward"   /* microseconds; default: from the bytes that it reads and writes */
#define PS_HINT_BACKWARD "ps.backward" /* microseconds for its gradient op; default: as forward */
#define PS_HINT_BYTES "ps.bytes"       /* what it holds, beyond its results, from forward until backward */

/* One line of program text. `role` and `stage` are attributes, as they are there. */
typedef struct ps_op {
  size_t size;
  const char *name; /* a built-in op; or, with a dot in it, an opaque one */
  const ps_value *args;
  size_t arg_count;
  size_t result_count;
  const char *const *result_names; /* NULL, or a NULL item, leaves the name to the library */
  const ps_type *result_types;     /* NULL to infer them, where the op allows that */
  const ps_attribute *attributes;
  size_t attribute_count;
  /* The host's own. The passes never read it, and hand it on to the ops that they make for this one. */
  void *handle;
  int line;              /* for diagnostics; default: the op's line in the printed module */
  ps_value first_result; /* set by ps_module_ops; the other results follow it */
} ps_op;

/* An empty module. `name` appears in diagnostics, and may be NULL. */
PS_API ps_status ps_module_create(ps_context *context, const char *name, ps_module **module);

/* Checks the op and appends a copy of it; on failure the module is as it was. `first_result` may be NULL,
 * or point into the arguments.
 * Add nothing to a module while a plan or another module that was made from it is alive. */
PS_API ps_status ps_module_add_op(ps_module *module, const ps_op *op, ps_value *first_result);

/* The ops so far, in order. Each call makes a new list, which lives with the module. */
PS_API ps_status ps_module_ops(const ps_module *module, const ps_op *const **ops, size_t *count);

PS_API size_t ps_module_value_count(const ps_module *module);
/* `name` and `type` may each be NULL. What they are given lives with the module. */
PS_API ps_status ps_module_value(const ps_module *module, ps_value value, const char **name, ps_type *type);

/* The attribute with this key, or NULL. */
PS_API const ps_attribute *ps_attribute_find(const ps_attribute *attributes, size_t count, const char *key);

#ifdef __cplusplus
}
#endif
#endif
