/* What the files of op definitions share. Each of those holds one family. */
#ifndef IR_OPS_RULES_H
#define IR_OPS_RULES_H

#include <float.h>

#include "ir/mesh_ops.h"
#include "ir/ops/decomposition.h"
#include "ir/ops/geometry.h"
#include "ir/ops/gradient.h"
#include "ir/ops/sharding.h"
#include "ir/shape_checks.h"

/* After the kind come the name, the least and the most arguments, the results, and then fields by name. */
#define DEFINE_OP(kind, spelling, least, most, result_count, ...)  \
  const op_info definition_of_##kind = {.name = (spelling),        \
                                        .least_args = (least),     \
                                        .most_args = (most),       \
                                        .results = (result_count), \
                                        __VA_ARGS__}

#define ATTRS(...) ((const attr_spec[]){__VA_ARGS__, {0}})
#define NEEDED(name, of_kind) \
  { .key = (name), .kind = (of_kind), .required = true }
#define OPTIONAL(name, of_kind, fallback) \
  { .key = (name), .kind = (of_kind), .number = (fallback) }
#define RANGED(name, of_kind, fallback, low, high) \
  { .key = (name), .kind = (of_kind), .number = (fallback), .least = (low), .most = (high) }
#define NEEDED_IN(name, of_kind, low, high) \
  { .key = (name), .kind = (of_kind), .required = true, .least = (low), .most = (high) }
#define CHOICE(name, among) \
  { .key = (name), .kind = ATTR_STRING, .choices = (among) }

#define NOT_NEGATIVE(name, fallback) RANGED(name, ATTR_FLOAT, fallback, 0, FLT_MAX)
#define BELOW_ONE(name, fallback) RANGED(name, ATTR_FLOAT, fallback, 0, 1 - DBL_EPSILON)
#define RATE_ATTRS                                                                        \
  NEEDED_IN("lr", ATTR_FLOAT, 0, FLT_MAX), RANGED("warmup_steps", ATTR_INT, 0, 0, 1e15),  \
      CHOICE("decay", "none|cosine|linear"), RANGED("decay_steps", ATTR_INT, 0, 0, 1e15), \
      NOT_NEGATIVE("min_lr", 0)
#define ADAM_ATTRS BELOW_ONE("beta1", 0.9), BELOW_ONE("beta2", 0.999), NOT_NEGATIVE("eps", 1e-8)
#define MESSAGE_ATTRS(peer)                                                                 \
  ATTRS(NEEDED_IN(peer, ATTR_INT, 0, MAX_STAGES - 1), OPTIONAL("tag", ATTR_STRING, 0),      \
        OPTIONAL("dynamic_shape", ATTR_BOOL, 0), OPTIONAL("use_calc_stream", ATTR_BOOL, 0), \
        OPTIONAL("execution_stream", ATTR_STRING, 0), OPTIONAL("scheduling_priority", ATTR_INT, 0))
#define LINE_ATTRS CHOICE("over", "tp|dp|ep|edp"), NEEDED_IN("ranks", ATTR_INT, 1, MAX_PROCESSES)
#define AXIS_ATTR(name) RANGED(name, ATTR_INT, 0, 0, MAX_RANK - 1)
#define DIVIDED_ATTRS                                                                                \
  OPTIONAL("whole", ATTR_LIST, 0), AXIS_ATTR("tp_axis"), AXIS_ATTR("dp_axis"), AXIS_ATTR("ep_axis"), \
      AXIS_ATTR("edp_axis")

#define CAPACITY_ATTR NEEDED_IN("capacity", ATTR_INT, 1, 1e9)

enum {
  TRAITS_OF_SOURCE = TRAIT_MADE_AT_USE | TRAIT_TYPED,
  TRAITS_OF_GRAD = TRAIT_GRADIENT,
  TRAITS_OF_WEIGHT_GRAD = TRAIT_GRADIENT | TRAIT_ACCUMULATES,
  TRAITS_OF_UPDATE = TRAIT_OPTIMIZER | TRAIT_UPDATES,
};

/* Labels of axes, beside those that are axes' numbers. */
enum { INNER = MAX_RANK + 1, ROWS, COLUMNS };

/* Rules, and parts of rules, that several families use. */
int64_t width_of(const type *t);
type vector_of(const type *t, int64_t length);
void shape_of_copy(shape_call *call);
void shape_of_float_map(shape_call *call);
void shape_of_reshape(shape_call *call);
/* Checks a list of distinct axes of x, and returns them as bits. */
unsigned need_axes(const shape_call *call, const attr *axes, const type *x);
const type *need_ids(const shape_call *call, int i);
void need_broadcast(const shape_call *call, const type *small, const type *large);
op backward_op(const backward_pass *b, op_kind kind);
/* With the forward op's attributes. */
op backward_alike(const backward_pass *b, op_kind kind);
const type *forward_type(const backward_pass *b, int i);
/* A value on the way to argument i's gradient. */
int gradient_step(backward_pass *b, int i, op header, const int *args, int arg_count);
int scaled(backward_pass *b, int i, int v, double by);
int reshaped(backward_pass *b, int i, int v, const type *shape);
/* Also of broadcast. */
void gradient_of_add(backward_pass *b, int dy);
void from_result(backward_pass *b, op_kind kind, int dy);
void gradient_of_reshape(backward_pass *b, int dy);
bool is_last_axis(const shard_site *s, int tensor, int axis);
/* Broadcasting counts axes from the end. */
int64_t labels_of_elementwise(const shard_site *s, int tensor, int axis);
int64_t labels_but_its_axis(const shard_site *s, int tensor, int axis);
const char *step_name(const shard_site *s, const char *step);
/* This rank's shard of the i64 numbers from 0 up to `count`. */
int add_own_numbers(const shard_site *s, int64_t count);
/* With the `key` of the random stream that an op of `from` draws on. */
op with_stream_of(const module *m, op header, const module *from, const op *drawing);
extern const attr_spec short_shard_attrs[];

#endif
