/* Every op, for the includer to define OP. Its definition is in ir/ops/. */
OP(OPAQUE) /* any name with a dot, and every op of another dialect */

/* What users write: docs/program-text.md. */
OP(INPUT)
OP(CONSTANT)
OP(PARAM)
OP(LINEAR)
OP(MATMUL)
OP(ADD)
OP(SUB)
OP(MUL)
OP(DIV)
OP(SCALE)
OP(RELU)
OP(SILU)
OP(TANH)
OP(GELU)
OP(SIGMOID)
OP(EXP)
OP(LOG)
OP(ERF)
OP(POW)
OP(SIN)
OP(COS)
OP(WHERE)
OP(CLAMP)
OP(MAXIMUM)
OP(MINIMUM)
OP(IOTA)
OP(GATHER)
OP(SCATTER_ADD)
OP(TOP_PLACES)
OP(TOPK)
OP(ARGMAX)
OP(MAX)
OP(LOGSUMEXP)
OP(CUMSUM)
OP(COMPARE)
OP(MASKED_FILL)
OP(SOFTMAX)
OP(LAYER_NORM)
OP(RMS_NORM)
OP(EMBEDDING)
OP(ATTENTION)
OP(ROTARY)
OP(ROTATION)
OP(SWIGLU)
OP(RESHAPE)
OP(TRANSPOSE)
OP(SLICE)
OP(CONCAT)
OP(SUM)
OP(MEAN)
OP(CAST)
OP(STOP_GRADIENT)
OP(DROPOUT) /* its random stream is named by `key`, else by its result */
OP(CROSS_ENTROPY)
OP(MINIMIZE)
OP(OUTPUT)
OP(SEND)
OP(RECV)
OP(RESHARD)
OP(DIST_RESHAPE)
OP(ROUTE)
OP(DISPATCH)
OP(COMBINE)

/* Gradients. `dy` is the gradient of the forward result `y`; `: T` marks a type that must be given. */
OP(BROADCAST)              /* (x) : T            x repeated to T's shape */
OP(SUM_TO)                 /* (x) : T            x summed over the axes that broadcasting T would add */
OP(PAD)                    /* (x) : T            zeros, with x at `start` along `axis` */
OP(LINEAR_GRAD)            /* (dy, w) -> dx */
OP(LINEAR_GRAD_WEIGHT)     /* (dy, x) -> dw */
OP(RELU_GRAD)              /* (dy, y) -> dx */
OP(SILU_GRAD)              /* (dy, x) -> dx */
OP(TANH_GRAD)              /* (dy, y) -> dx */
OP(GELU_GRAD)              /* (dy, x) -> dx */
OP(SOFTMAX_GRAD)           /* (dy, y) -> dx */
OP(LAYER_NORM_GRAD)        /* (dy, x, w) -> dx */
OP(LAYER_NORM_GRAD_WEIGHT) /* (dy, x) -> dw */
OP(RMS_NORM_GRAD)          /* (dy, x, w) -> dx */
OP(RMS_NORM_GRAD_WEIGHT)   /* (dy, x) -> dw */
OP(EMBEDDING_GRAD)         /* (dy, ids) : T      the table's gradient */
OP(ATTENTION_GRAD)         /* (dy, q, k, v, ...) -> dq, dk, dv */
OP(ATTENTION_GRAD_BIAS) /* (dy, q, k, v, ...) -> the scores' gradient */
OP(SWIGLU_GRAD) /* (dy, gate, up) -> dgate, dup */
OP(CLASS_TERMS_GRAD) /* (dterms, logits, labels, first) -> dlogits */
OP(CROSS_ENTROPY_GRAD)     /* (dtotal, logits, labels) -> dlogits */
OP(ROUTE_GRAD)             /* (dgates, slots) : T  the scores' gradient */
OP(COMBINE_GRAD_GATES)     /* (buffer, slots, dy) -> dgates */

/* Parts of a cross-entropy. The logits are those of the classes from `first` on, of `size` in all. */
OP(CLASS_TERMS) /* (logits, labels, first) -> each row's logsumexp, and its label's logit or 0 */
OP(HEAD_TERMS) /* (x, w, labels, first[, bias]) the same of a linear layer, some rows at a time */
OP(ROUND_ONCE) /* (w, state) rounds w into that bf16 state, on its first run in each step */
/* For lowering Paddle's ops. They have no gradient rules. */
OP(SQRT)

/* Once a step. */
OP(STATE)          /* : T                  zero at first, and kept from step to step */
OP(TALLY)          /* (total, count) -> f64[2], the two side by side */
OP(REPORT)         /* (tally...)           the step's loss: the sum of each total / count, or 0 */
OP(SQUARE_SUM)     /* (x) -> f64[1] */
OP(GRADIENT_SCALE) /* (tally[, squares]) -> f32[]: s = 1 / count, or 0; times, with `clip_norm`,
                      min(1, clip_norm / (s * sqrt(the squares, summed in `order`) + 1e-6)) */
OP(LEARNING_RATE)  /* -> f64[]             for this step */
OP(SGD)            /* (w, gradient, scale, rate[, velocity]), in place, on gradient * scale */
OP(ADAMW)          /* (w, gradient, scale, rate, mean, variance), likewise */
OP(ASSIGN)         /* (w, x)               copies x into w */

/* Across the `ranks` processes along the mesh axis `over`: ir/mesh_ops.h. A part is one of `ranks`
 * equal stretches of a buffer. Those from all_reduce to sum_replicas are the collectives. */
OP(REDISTRIBUTE)   /* (x) : T              from one spread to another; lowered to the rest */
OP(ALL_REDUCE)     /* (x)                  the ranks' sum */
OP(ALL_GATHER)     /* (x) : T              part r is rank r's x */
OP(REDUCE_SCATTER) /* (x) : T              this rank's part of the ranks' sum */
OP(ALL_TO_ALL)     /* (x) : T              part r is this rank's part of rank r's x */
OP(SUM_REPLICAS)   /* (state)              starts an all-reduce in place; with `scatter`, of its own part */
OP(OWN_PART)       /* (x) : T              this rank's part of each of x's `runs` stretches */
OP(FIRST_ONLY)     /* (x)                  x on the first rank, and zeros on the others */
OP(PACK_SHARD)     /* (x)                  a shard of `size` along `axis` without its padding, then zeros */
OP(UNPACK_SHARD)   /* (x)                  the reverse, with zeros for padding */
OP(OWN_ROWS)       /* (table, ids)         embedding in a shard of `size` rows; zeros for the others' ids */
OP(OWN_ROWS_GRAD)  /* (dy, ids) : T        that shard's gradient */

/* Between sub-programs. */
OP(KEEP) /* (x) {name}            leaves x for later jobs */
OP(TAKE) /* {name} : T            what an earlier job kept, or a parameter or state of that name */

