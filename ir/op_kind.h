/* The part of an op's definition that device code needs. */
#ifndef IR_OP_KIND_H
#define IR_OP_KIND_H

typedef enum op_kind {
#define OP(kind) OP_##kind,
#include "ir/op_list.inc"
#undef OP
  OP_KIND_COUNT
} op_kind;

/* The kinds of kernel that every device compiles from one source: runtime/device/portable.h. */
typedef enum portable_kind {
  NOT_PORTABLE,
  PORTABLE_FORMULA,    /* on floats of one shape */
  PORTABLE_BY_ELEMENT, /* on operands that broadcast to its result */
  PORTABLE_BY_LINE,    /* on operands that differ only along its `axis` */
  PORTABLE_BY_INDEX,   /* likewise; its second argument holds places along its first */
} portable_kind;

#endif
