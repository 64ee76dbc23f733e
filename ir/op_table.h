/* What defines an op. Its one record drives the parser, the checker and the passes. */
#ifndef IR_OP_TABLE_H
#define IR_OP_TABLE_H

#include "ir/attr.h"
#include "ir/op_kind.h"

/* What passes need to know of an op. Another dialect's reader sets them on the opaque ops that it knows. */
enum {
  TRAIT_MADE_AT_USE = 1 << 0, /* has no arguments, and is made on every rank that uses it */
  TRAIT_PERSISTS = 1 << 1,    /* its result has one buffer for the whole run, not one a micro-batch */
  TRAIT_NAMED = 1 << 2,       /* its result has a name outside the program: data, a parameter, state */
  TRAIT_SENDS = 1 << 3,
  TRAIT_RECEIVES = 1 << 4,
  TRAIT_KEEPS = 1 << 5,
  TRAIT_TAKES = 1 << 6,
  TRAIT_GRADIENT = 1 << 7,  /* only a backward pass holds it */
  TRAIT_OPTIMIZER = 1 << 8, /* only the once-a-step part holds it */
  TRAIT_PROMOTES = 1 << 9,  /* computes in its result's element type: `promote` casts its arguments */
  TRAIT_TYPED = 1 << 10,    /* its result types must be given */
  TRAIT_UPDATES = 1 << 11,  /* writes its first argument, and those from the fifth on */
  /* It may leave out its result and take a `state` of that type as one more argument. It then adds to that
   * state, which its first run in each step overwrites. */
  TRAIT_ACCUMULATES = 1 << 12,
  TRAIT_MESH = 1 << 13,        /* its result depends on where on the mesh it runs */
  TRAIT_MAY_OVERLAP = 1 << 14, /* communication on the stream that computes: a cut after it can hide it */
  TRAIT_MOVES = 1 << 15,       /* its arguments and its result have one element type, whichever that is */
};

typedef struct attr_spec {
  const char *key;
  attr_kind kind; /* a list holds integers; an integer will do for a float */
  bool required;
  double number;       /* the default of an integer, float or boolean */
  double least, most;  /* the range of a number, where they differ */
  const char *choices; /* of a string, between bars, the default first; NULL allows any */
} attr_spec;

struct backward_pass;
struct decomposition;
struct op;
struct ps_module;
struct shape_call;
struct shard_site;

typedef struct sharding_rule {
  /* Of an axis of argument `tensor`, or of THE_RESULT. NULL for an op that needs its arguments whole. */
  int64_t (*label)(const struct shard_site *site, int tensor, int axis);
  /* Adds the local op, and returns its result. NULL where that is the op as it stands. */
  int (*emit)(struct shard_site *site);
  unsigned traits;
} sharding_rule;

enum { ANY_COUNT = -1 };

/* Any rule may be NULL. */
typedef struct op_info {
  const char *name;
  int least_args, most_args, results;
  unsigned traits;
  const attr_spec *attrs;                 /* ends with a NULL key */
  void (*infer)(struct shape_call *call); /* ir/shape_checks.h */
  /* Gives the gradients of the op's arguments, from that of its first result: ir/ops/gradient.h. */
  void (*gradient)(struct backward_pass *b, int dy);
  sharding_rule sharding; /* ir/ops/sharding.h */
  double (*flops)(const struct ps_module *m,
                  const struct op *o); /* of its products; other work goes by its bytes */
  /* Spells it in other ops, so that it needs no kernel and none of the three rules above:
   * ir/ops/decomposition.h. An op that has a `gradient` as well stays whole until it is differentiated. */
  void (*decompose)(struct decomposition *d);
  portable_kind kernel;
} op_info;

const op_info *op_info_of(op_kind kind);
/* Whether it computes in f32, and each of its f32 arguments and results may be bf16 instead. */
bool op_rounds(op_kind kind);
static inline bool is_spelled_early(const op_info *info) { return info->decompose && !info->gradient; }
/* In any letter case; OP_OPAQUE where unknown. */
op_kind op_kind_named(const char *name, size_t length);
const attr_spec *op_attr_spec(op_kind kind, const char *key);
/* The one optimizer that takes this attribute of `minimize`; NULL where all do. */
const char *optimizer_owning(const char *key);

#endif
