/* A dialect: a syntax that modules come in and go back out in, with its way of spelling the few things
 * that splitting needs. Passes ask an op's traits and this table, never its name. */
#ifndef IR_DIALECT_H
#define IR_DIALECT_H

#include "ir/module.h"

typedef struct message_address {
  int peer;        /* a stage; or, where `ring` is set, a position in that ring */
  int ring;        /* or -1 */
  const char *tag; /* which value the message holds; NULL where the program does not say */
} message_address;

typedef struct dialect {
  const char *name;
  bool is_native;
  void (*print)(writer *out, const module *m);
  /* The name that an op with TRAIT_NAMED, TRAIT_KEEPS or TRAIT_TAKES gives its value outside the module. */
  const char *(*shared_name)(const module *m, const op *o);
  /* Whether the value has one buffer for the whole run. */
  bool (*persists)(const module *m, int v);
  /* Appends to `m` a named input that stands for from's value `v`, and returns its value. */
  int (*add_take)(module *m, const module *from, int v, const char *name);
  /* Appends an op that keeps `v` alive under `name`. */
  void (*add_keep)(module *m, int v, const char *name);
  /* Gives a send or a receive the attributes that put it on the pipeline's stream. */
  void (*mark_message)(module *m, op *o);
  message_address (*address)(const module *m, const op *o);
} dialect;

/* pipesplit's own text. */
extern const dialect native_dialect;

/* Never compare a dialect's address: the installed runtime library has a copy of this code. */
static inline bool module_is_native(const module *m) { return m->dialect->is_native; }

/* NULL for NO_VALUE, and for a value that does not persist. */
static inline const char *persistent_name(const module *m, int v) {
  return v != NO_VALUE && m->dialect->persists(m, v) ? m->dialect->shared_name(m, value_op(m, v)) : NULL;
}

#endif
