/* Attributes: an op's constant settings. They never change once made, so modules share them. */
#ifndef IR_ATTR_H
#define IR_ATTR_H

#include "ir/base/writer.h"

typedef enum attr_kind {
  ATTR_INT,
  ATTR_FLOAT,
  ATTR_BOOL, /* held in `integer` */
  ATTR_STRING,
  ATTR_LIST,
  ATTR_OTHER, /* only its spelling is known */
} attr_kind;

typedef struct attr {
  const char *key; /* NULL for an item of a list */
  attr_kind kind;
  int count; /* of a list's items */
  union {
    int64_t integer;
    double real;
    const char *string;
    const struct attr *items;
  };
  const char *spelling; /* the value as it was written, where printing must keep that; or NULL */
} attr;

attr attr_int(const char *key, int64_t integer);
attr attr_float(const char *key, double real);
attr attr_bool(const char *key, bool truth);
attr attr_string(const char *key, const char *string);
attr attr_ints(arena *a, const char *key, const int64_t *integers, int count);

/* The value, in pipesplit's syntax. */
void write_attr_value(writer *out, const attr *a);

#endif
