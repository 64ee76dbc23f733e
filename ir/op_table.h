/* Every op, declared once. The table drives the parser, the checker and the passes. */
#ifndef IR_OP_TABLE_H
#define IR_OP_TABLE_H

#include "ir/attr.h"

typedef enum op_kind {
  OP_OPAQUE, /* any name with a dot, and every op of another dialect */

  /* What users write: docs/program-text.md. */
  OP_INPUT,
  OP_CONSTANT,
  OP_PARAM,
  OP_LINEAR,
  OP_MATMUL,
  OP_ADD,
  OP_SUB,
  OP_MUL,
  OP_DIV,
  OP_SCALE,
  OP_RELU,
  OP_SILU,
  OP_TANH,
  OP_GELU,
  OP_SIGMOID,
  OP_EXP,
  OP_LOG,
  OP_ERF,
  OP_POW,
  OP_COMPARE,
  OP_MASKED_FILL,
  OP_SOFTMAX,
  OP_LAYER_NORM,
  OP_RMS_NORM,
  OP_EMBEDDING,
  OP_ATTENTION,
  OP_RESHAPE,
  OP_TRANSPOSE,
  OP_SLICE,
  OP_CONCAT,
  OP_SUM,
  OP_MEAN,
  OP_CAST,
  OP_STOP_GRADIENT,
  OP_DROPOUT, /* its random stream is named by `key`, else by its result */
  OP_CROSS_ENTROPY,
  OP_MINIMIZE,
  OP_OUTPUT,
  OP_SEND,
  OP_RECV,
  OP_RESHARD,
  OP_DIST_RESHAPE,
  OP_ROUTE,
  OP_DISPATCH,
  OP_COMBINE,

  /* Gradients. `dy` is the gradient of the forward result `y`; `: T` marks a type that must be given. */
  OP_BROADCAST,              /* (x) : T            x repeated to T's shape */
  OP_SUM_TO,                 /* (x) : T            x summed over the axes that broadcasting T would add */
  OP_PAD,                    /* (x) : T            zeros, with x at `start` along `axis` */
  OP_LINEAR_GRAD,            /* (dy, w) -> dx */
  OP_LINEAR_GRAD_WEIGHT,     /* (dy, x) -> dw */
  OP_RELU_GRAD,              /* (dy, y) -> dx */
  OP_SILU_GRAD,              /* (dy, x) -> dx */
  OP_TANH_GRAD,              /* (dy, y) -> dx */
  OP_GELU_GRAD,              /* (dy, x) -> dx */
  OP_SOFTMAX_GRAD,           /* (dy, y) -> dx */
  OP_LAYER_NORM_GRAD,        /* (dy, x, w) -> dx */
  OP_LAYER_NORM_GRAD_WEIGHT, /* (dy, x) -> dw */
  OP_RMS_NORM_GRAD,          /* (dy, x, w) -> dx */
  OP_RMS_NORM_GRAD_WEIGHT,   /* (dy, x) -> dw */
  OP_EMBEDDING_GRAD,         /* (dy, ids) : T      the table's gradient */
  OP_ATTENTION_GRAD,         /* (dy, q, k, v) -> dq, dk, dv */
  OP_CROSS_ENTROPY_GRAD,     /* (dtotal, logits, labels) -> dlogits */
  OP_ROUTE_GRAD,             /* (dgates, slots) : T  the scores' gradient */
  OP_COMBINE_GRAD_GATES,     /* (buffer, slots, dy) -> dgates */

  /* For lowering Paddle's ops. They have no gradient rules. */
  OP_SQRT,

  /* Once a step. */
  OP_STATE,          /* : T                  zero at first, and kept from step to step */
  OP_TALLY,          /* (total, count) -> f64[2], the two side by side */
  OP_REPORT,         /* (tally...)           the step's loss: the sum of each total / count, or 0 */
  OP_SQUARE_SUM,     /* (x) -> f64[1] */
  OP_GRADIENT_SCALE, /* (tally[, squares]) -> f32[]: s = 1 / count, or 0; times, with `clip_norm`,
                        min(1, clip_norm / (s * sqrt(the squares, summed in `order`) + 1e-6)) */
  OP_LEARNING_RATE,  /* -> f64[]             for this step */
  OP_SGD,            /* (w, gradient, scale, rate[, velocity]), in place, on gradient * scale */
  OP_ADAMW,          /* (w, gradient, scale, rate, mean, variance), likewise */
  OP_ASSIGN,         /* (w, x)               copies x into w */

  /* Across the `ranks` processes along the mesh axis `over`: ir/mesh_ops.h. A part is one of `ranks`
   * equal stretches of a buffer. Those from all_reduce to sum_replicas are the collectives. */
  OP_REDISTRIBUTE,   /* (x) : T              from one spread to another; lowered to the rest */
  OP_ALL_REDUCE,     /* (x)                  the ranks' sum */
  OP_ALL_GATHER,     /* (x) : T              part r is rank r's x */
  OP_REDUCE_SCATTER, /* (x) : T              this rank's part of the ranks' sum */
  OP_ALL_TO_ALL,     /* (x) : T              part r is this rank's part of rank r's x */
  OP_SUM_REPLICAS,   /* (state)              starts an all-reduce in place; with `scatter`, of its own part */
  OP_OWN_PART,       /* (x) : T              this rank's part of each of x's `runs` stretches */
  OP_FIRST_ONLY,     /* (x)                  x on the first rank, and zeros on the others */
  OP_PACK_SHARD,     /* (x)                  a shard of `size` along `axis` without its padding, then zeros */
  OP_UNPACK_SHARD,   /* (x)                  the reverse, with zeros for padding */
  OP_OWN_ROWS,       /* (table, ids)         embedding in a shard of `size` rows; zeros for the others' ids */
  OP_OWN_ROWS_GRAD,  /* (dy, ids) : T        that shard's gradient */

  /* Between sub-programs. */
  OP_KEEP, /* (x) {name}            leaves x for later jobs */
  OP_TAKE, /* {name} : T            what an earlier job kept, or a parameter or state of that name */

  OP_KIND_COUNT
} op_kind;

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
};

typedef struct attr_spec {
  const char *key;
  attr_kind kind; /* a list holds integers; an integer will do for a float */
  bool required;
  double number;       /* the default of an integer, float or boolean */
  double least, most;  /* the range of a number, where they differ */
  const char *choices; /* of a string, between bars, the default first; NULL allows any */
} attr_spec;

struct shape_call;

enum { ANY_COUNT = -1 };

typedef struct op_info {
  const char *name;
  int least_args, most_args, results;
  unsigned traits;
  void (*shape_rule)(struct shape_call *call); /* NULL where there is nothing to infer or check */
  const attr_spec *attrs;                      /* ends with a NULL key; may be NULL */
} op_info;

const op_info *op_info_of(op_kind kind);
/* In any letter case; OP_OPAQUE where unknown. */
op_kind op_kind_named(const char *name, size_t length);
const attr_spec *op_attr_spec(op_kind kind, const char *key);

#endif
