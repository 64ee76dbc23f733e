/* All that a portable kernel knows of its op, worked out once for every device. It holds no address. */
#ifndef RUNTIME_DEVICE_DESCRIPTOR_H
#define RUNTIME_DEVICE_DESCRIPTOR_H

#include <stdbool.h>

#include "ir/base/limits.h"
#include "ir/dtype.h"
#include "ir/op_kind.h"

enum { MOST_OPERANDS = 4, MOST_SETTINGS = 6 };

/* Its operands are the op's arguments, and then its one result. */
typedef struct descriptor {
  op_kind kind;
  portable_kind shape;
  int result;
  dtype elements[MOST_OPERANDS];
  double settings[MOST_SETTINGS]; /* its attributes, in the order of its definition; a choice by its number */
  int64_t items;                  /* elements of the result, or lines; none depends on another */
  /* By element: the result's axes, with those merged that can be, and each argument's strides along them. */
  int rank;
  int64_t dims[MAX_RANK], strides[MOST_OPERANDS - 1][MAX_RANK];
  /* By line or index: each operand's size along the axis, and the stride that they all have there. By
   * element, the first is the result's width. */
  int64_t lengths[MOST_OPERANDS], stride;
} descriptor;

struct op;
struct ps_module;

/* Whether the op has a portable kernel for its element types. */
bool is_portable(const struct ps_module *m, const struct op *o);
descriptor describe_kernel(const struct ps_module *m, const struct op *o);

#endif
