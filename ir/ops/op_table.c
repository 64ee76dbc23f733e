#include "ir/op_table.h"

#include <float.h>
#include <string.h>
#include <strings.h>

#include "ir/ops/shape_rules.h"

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
#define LINE_ATTRS CHOICE("over", "tp|dp"), NEEDED_IN("ranks", ATTR_INT, 1, MAX_PROCESSES)
#define AXIS_ATTR(name) RANGED(name, ATTR_INT, 0, 0, MAX_RANK - 1)
#define DIVIDED_ATTRS OPTIONAL("whole", ATTR_LIST, 0), AXIS_ATTR("tp_axis"), AXIS_ATTR("dp_axis")

#define CAPACITY_ATTR NEEDED_IN("capacity", ATTR_INT, 1, 1e9)

static const attr_spec line_attrs[] = {LINE_ATTRS, {0}};
static const attr_spec short_shard_attrs[] = {
    LINE_ATTRS, AXIS_ATTR("axis"), NEEDED_IN("size", ATTR_INT, 0, 1e15), {0}};
static const attr_spec gelu_attrs[] = {CHOICE("approximate", "none|tanh"), {0}};
static const attr_spec softmax_attrs[] = {OPTIONAL("axis", ATTR_INT, -1), {0}};
static const attr_spec norm_attrs[] = {NOT_NEGATIVE("eps", 1e-5), {0}};
static const attr_spec attention_attrs[] = {
    NEEDED_IN("heads", ATTR_INT, 1, 1e9), OPTIONAL("causal", ATTR_BOOL, 0), {0}};
static const attr_spec reduce_attrs[] = {OPTIONAL("axes", ATTR_LIST, 0), OPTIONAL("keep", ATTR_BOOL, 0), {0}};
static const attr_spec loss_attrs[] = {OPTIONAL("ignore_index", ATTR_INT, -100), {0}};

enum {
  SOURCE = TRAIT_MADE_AT_USE | TRAIT_TYPED,
  GRAD = TRAIT_GRADIENT,
  WEIGHT_GRAD = TRAIT_GRADIENT | TRAIT_ACCUMULATES,
  UPDATE = TRAIT_OPTIMIZER | TRAIT_UPDATES,
};

// clang-format off
static const op_info table[OP_KIND_COUNT] = {
  /*                  name, least and most arguments, results, traits, shape rule, attributes */
  [OP_OPAQUE]        = {"", 0, ANY_COUNT, ANY_COUNT, TRAIT_TYPED, NULL, NULL},
  [OP_INPUT]         = {"input", 0, 0, 1, SOURCE | TRAIT_NAMED, NULL, NULL},
  [OP_CONSTANT]      = {"constant", 0, 0, 1, SOURCE, shape_of_constant, ATTRS(NEEDED("value", ATTR_FLOAT))},
  [OP_PARAM]         = {"param", 0, 0, 1, SOURCE | TRAIT_NAMED | TRAIT_PERSISTS, shape_of_param,
                        ATTRS(CHOICE("init", "normal|zeros|ones"), NOT_NEGATIVE("std", 0.02),
                              OPTIONAL("trainable", ATTR_BOOL, 1), NOT_NEGATIVE("weight_decay", 0),
                              OPTIONAL("checksum", ATTR_STRING, 0),
                              OPTIONAL("shard", ATTR_INT, 0), OPTIONAL("experts", ATTR_BOOL, 0), DIVIDED_ATTRS)},
  [OP_LINEAR]        = {"linear", 2, 3, 1, 0, shape_of_linear, NULL},
  [OP_MATMUL]        = {"matmul", 2, 2, 1, 0, shape_of_matmul,
                        ATTRS(OPTIONAL("transpose_a", ATTR_BOOL, 0), OPTIONAL("transpose_b", ATTR_BOOL, 0))},
  [OP_ADD]           = {"add", 2, 2, 1, TRAIT_PROMOTES, shape_of_binary, NULL},
  [OP_SUB]           = {"sub", 2, 2, 1, TRAIT_PROMOTES, shape_of_difference, NULL},
  [OP_MUL]           = {"mul", 2, 2, 1, TRAIT_PROMOTES, shape_of_binary, NULL},
  [OP_DIV]           = {"div", 2, 2, 1, TRAIT_PROMOTES, shape_of_quotient, NULL},
  [OP_SCALE]         = {"scale", 1, 1, 1, TRAIT_PROMOTES, shape_of_scale, ATTRS(NEEDED("by", ATTR_FLOAT))},
  [OP_RELU]          = {"relu", 1, 1, 1, 0, shape_of_float_map, NULL},
  [OP_SILU]          = {"silu", 1, 1, 1, 0, shape_of_float_map, NULL},
  [OP_TANH]          = {"tanh", 1, 1, 1, 0, shape_of_float_map, NULL},
  [OP_GELU]          = {"gelu", 1, 1, 1, 0, shape_of_float_map, gelu_attrs},
  [OP_SIGMOID]       = {"sigmoid", 1, 1, 1, 0, shape_of_float_map, NULL},
  [OP_EXP]           = {"exp", 1, 1, 1, 0, shape_of_float_map, NULL},
  [OP_LOG]           = {"log", 1, 1, 1, 0, shape_of_float_map, NULL},
  [OP_ERF]           = {"erf", 1, 1, 1, 0, shape_of_float_map, NULL},
  [OP_POW]           = {"pow", 1, 1, 1, 0, shape_of_float_map, ATTRS(NEEDED("exponent", ATTR_FLOAT))},
  [OP_COMPARE]       = {"compare", 2, 2, 1, 0, shape_of_compare, ATTRS(CHOICE("relation", "eq|ne|lt|le|gt|ge"))},
  [OP_MASKED_FILL]   = {"masked_fill", 2, 2, 1, 0, shape_of_masked_fill, ATTRS(NEEDED("value", ATTR_FLOAT))},
  [OP_SOFTMAX]       = {"softmax", 1, 1, 1, 0, shape_of_softmax, softmax_attrs},
  [OP_LAYER_NORM]    = {"layer_norm", 3, 3, 1, 0, shape_of_norm, norm_attrs},
  [OP_RMS_NORM]      = {"rms_norm", 2, 2, 1, 0, shape_of_norm, norm_attrs},
  [OP_EMBEDDING]     = {"embedding", 2, 2, 1, 0, shape_of_embedding, NULL},
  [OP_ATTENTION]     = {"attention", 3, 3, 1, 0, shape_of_attention, attention_attrs},
  [OP_RESHAPE]       = {"reshape", 1, 1, 1, 0, shape_of_reshape, ATTRS(NEEDED("shape", ATTR_LIST))},
  [OP_TRANSPOSE]     = {"transpose", 1, 1, 1, 0, shape_of_transpose, ATTRS(NEEDED("perm", ATTR_LIST))},
  [OP_SLICE]         = {"slice", 1, 1, 1, 0, shape_of_slice,
                        ATTRS(NEEDED("axis", ATTR_INT), NEEDED("start", ATTR_INT), NEEDED("end", ATTR_INT))},
  [OP_CONCAT]        = {"concat", 1, ANY_COUNT, 1, TRAIT_PROMOTES, shape_of_concat,
                        ATTRS(OPTIONAL("axis", ATTR_INT, 0))},
  [OP_SUM]           = {"sum", 1, 1, 1, TRAIT_PROMOTES, shape_of_sum, reduce_attrs},
  [OP_MEAN]          = {"mean", 1, 1, 1, 0, shape_of_mean, reduce_attrs},
  [OP_CAST]          = {"cast", 1, 1, 1, 0, shape_of_cast, ATTRS(NEEDED("to", ATTR_STRING))},
  [OP_STOP_GRADIENT] = {"stop_gradient", 1, 1, 1, 0, shape_of_copy, NULL},
  [OP_DROPOUT]       = {"dropout", 1, 1, 1, 0, shape_of_float_map,
                        ATTRS(NEEDED_IN("p", ATTR_FLOAT, 0, 1), OPTIONAL("key", ATTR_STRING, 0))},
  [OP_CROSS_ENTROPY] = {"cross_entropy", 2, 2, 2, 0, shape_of_cross_entropy, loss_attrs},
  [OP_MINIMIZE]      = {"minimize", 1, ANY_COUNT, 0, TRAIT_OPTIMIZER, shape_of_minimize,
                        ATTRS({.key = "optimizer", .kind = ATTR_STRING, .required = true, .choices = "sgd|adamw"},
                              RATE_ATTRS, ADAM_ATTRS, NOT_NEGATIVE("momentum", 0),
                              NOT_NEGATIVE("weight_decay", 0), NOT_NEGATIVE("clip_norm", 0),
                              OPTIONAL("summed", ATTR_LIST, 0))},
  [OP_OUTPUT]        = {"output", 1, ANY_COUNT, 0, 0, NULL, NULL},
  [OP_SEND]          = {"send", 1, 1, 0, TRAIT_SENDS, NULL, MESSAGE_ATTRS("to")},
  [OP_RECV]          = {"recv", 0, 0, 1, TRAIT_RECEIVES | TRAIT_TYPED, NULL, MESSAGE_ATTRS("from")},
  [OP_RESHARD]       = {"reshard", 1, 1, 1, 0, shape_of_reshard, ATTRS(OPTIONAL("shard", ATTR_INT, 0))},
  [OP_DIST_RESHAPE]  = {"dist_reshape", 1, 1, 1, 0, shape_of_dist_reshape,
                        ATTRS(NEEDED("shape", ATTR_LIST), OPTIONAL("shard", ATTR_INT, 0))},
  [OP_ROUTE]         = {"route", 1, 1, 2, 0, shape_of_route,
                        ATTRS(RANGED("top_k", ATTR_INT, 1, 1, 64), CAPACITY_ATTR)},
  [OP_DISPATCH]      = {"dispatch", 2, 3, 1, 0, shape_of_dispatch,
                        ATTRS(NEEDED_IN("experts", ATTR_INT, 1, 1e9), CAPACITY_ATTR)},
  [OP_COMBINE]       = {"combine", 2, 3, 1, 0, shape_of_combine, NULL},

  [OP_BROADCAST]              = {"broadcast", 1, 1, 1, TRAIT_TYPED, shape_of_broadcast, NULL},
  [OP_SUM_TO]                 = {"sum_to", 1, 1, 1, WEIGHT_GRAD | TRAIT_TYPED, shape_of_sum_to, NULL},
  [OP_PAD]                    = {"pad", 1, 1, 1, TRAIT_TYPED, shape_of_pad,
                                 ATTRS(NEEDED("axis", ATTR_INT), NEEDED_IN("start", ATTR_INT, 0, 1e15))},
  [OP_LINEAR_GRAD]            = {"linear_grad", 2, 2, 1, GRAD, shape_of_linear_grad, NULL},
  [OP_LINEAR_GRAD_WEIGHT]     = {"linear_grad_weight", 2, 2, 1, WEIGHT_GRAD, shape_of_linear_grad_weight, NULL},
  [OP_RELU_GRAD]              = {"relu_grad", 2, 2, 1, GRAD, shape_of_float_map, NULL},
  [OP_SILU_GRAD]              = {"silu_grad", 2, 2, 1, GRAD, shape_of_float_map, NULL},
  [OP_TANH_GRAD]              = {"tanh_grad", 2, 2, 1, GRAD, shape_of_float_map, NULL},
  [OP_GELU_GRAD]              = {"gelu_grad", 2, 2, 1, GRAD, shape_of_float_map, gelu_attrs},
  [OP_SOFTMAX_GRAD]           = {"softmax_grad", 2, 2, 1, GRAD, shape_of_softmax, softmax_attrs},
  [OP_LAYER_NORM_GRAD]        = {"layer_norm_grad", 3, 3, 1, GRAD, shape_of_norm_grad, norm_attrs},
  [OP_LAYER_NORM_GRAD_WEIGHT] = {"layer_norm_grad_weight", 2, 2, 1, WEIGHT_GRAD, shape_of_norm_grad_weight,
                                 norm_attrs},
  [OP_RMS_NORM_GRAD]          = {"rms_norm_grad", 3, 3, 1, GRAD, shape_of_norm_grad, norm_attrs},
  [OP_RMS_NORM_GRAD_WEIGHT]   = {"rms_norm_grad_weight", 2, 2, 1, WEIGHT_GRAD, shape_of_norm_grad_weight,
                                 norm_attrs},
  [OP_EMBEDDING_GRAD]         = {"embedding_grad", 2, 2, 1, WEIGHT_GRAD | TRAIT_TYPED, shape_of_embedding_grad,
                                 NULL},
  [OP_ATTENTION_GRAD]         = {"attention_grad", 4, 4, 3, GRAD, shape_of_attention_grad, attention_attrs},
  [OP_CROSS_ENTROPY_GRAD]     = {"cross_entropy_grad", 3, 3, 1, GRAD, shape_of_cross_entropy_grad, loss_attrs},
  [OP_ROUTE_GRAD]             = {"route_grad", 2, 2, 1, GRAD | TRAIT_TYPED, shape_of_route_grad,
                                 ATTRS(CAPACITY_ATTR)},
  [OP_COMBINE_GRAD_GATES]     = {"combine_grad_gates", 3, 3, 1, GRAD, shape_of_combine_grad_gates, NULL},

  [OP_SQRT] = {"sqrt", 1, 1, 1, 0, shape_of_float_map, NULL},

  [OP_STATE]          = {"state", 0, 0, 1, TRAIT_TYPED | TRAIT_NAMED | TRAIT_PERSISTS, shape_of_declared,
                         ATTRS(DIVIDED_ATTRS)},
  [OP_TALLY]          = {"tally", 2, 2, 1, TRAIT_ACCUMULATES, shape_of_tally, NULL},
  [OP_REPORT]         = {"report", 1, ANY_COUNT, 0, TRAIT_OPTIMIZER, shape_of_report, NULL},
  [OP_SQUARE_SUM]     = {"square_sum", 1, 1, 1, TRAIT_OPTIMIZER, shape_of_square_sum, NULL},
  [OP_GRADIENT_SCALE] = {"gradient_scale", 1, 2, 1, TRAIT_OPTIMIZER, shape_of_gradient_scale,
                         ATTRS(NOT_NEGATIVE("clip_norm", 0), OPTIONAL("order", ATTR_LIST, 0))},
  [OP_LEARNING_RATE]  = {"learning_rate", 0, 0, 1, TRAIT_OPTIMIZER | TRAIT_MADE_AT_USE, shape_of_learning_rate,
                         ATTRS(RATE_ATTRS)},
  [OP_SGD]            = {"sgd", 4, 5, 0, UPDATE, shape_of_update,
                         ATTRS(NOT_NEGATIVE("momentum", 0), NOT_NEGATIVE("weight_decay", 0))},
  [OP_ADAMW]          = {"adamw", 6, 6, 0, UPDATE, shape_of_update,
                         ATTRS(ADAM_ATTRS, NOT_NEGATIVE("weight_decay", 0))},
  [OP_ASSIGN]         = {"assign", 2, 2, 0, UPDATE, shape_of_assign, NULL},

  [OP_REDISTRIBUTE]   = {"redistribute", 1, 1, 1, TRAIT_MESH | TRAIT_TYPED, shape_of_redistribute,
                         ATTRS(LINE_ATTRS, CHOICE("from", "whole|partial|fanned"), AXIS_ATTR("from_axis"),
                               CHOICE("to", "whole|partial|fanned"), AXIS_ATTR("to_axis"))},
  [OP_ALL_REDUCE]     = {"all_reduce", 1, 1, 1, TRAIT_MESH, shape_of_copy, line_attrs},
  [OP_ALL_GATHER]     = {"all_gather", 1, 1, 1, TRAIT_MESH | TRAIT_TYPED, shape_of_all_gather, line_attrs},
  [OP_REDUCE_SCATTER] = {"reduce_scatter", 1, 1, 1, TRAIT_MESH | TRAIT_TYPED, shape_of_reduce_scatter, line_attrs},
  [OP_ALL_TO_ALL]     = {"all_to_all", 1, 1, 1, TRAIT_MESH | TRAIT_TYPED, shape_of_all_to_all, line_attrs},
  [OP_SUM_REPLICAS]   = {"sum_replicas", 1, 1, 0, TRAIT_MESH, shape_of_sum_replicas,
                         ATTRS(LINE_ATTRS, OPTIONAL("scatter", ATTR_BOOL, 0))},
  [OP_OWN_PART]       = {"own_part", 1, 1, 1, TRAIT_MESH | TRAIT_TYPED, shape_of_own_part,
                         ATTRS(LINE_ATTRS, RANGED("runs", ATTR_INT, 1, 1, 1e15))},
  [OP_FIRST_ONLY]     = {"first_only", 1, 1, 1, TRAIT_MESH, shape_of_copy, line_attrs},
  [OP_PACK_SHARD]     = {"pack_shard", 1, 1, 1, TRAIT_MESH, shape_of_short_shard, short_shard_attrs},
  [OP_UNPACK_SHARD]   = {"unpack_shard", 1, 1, 1, TRAIT_MESH, shape_of_short_shard, short_shard_attrs},
  [OP_OWN_ROWS]       = {"own_rows", 2, 2, 1, TRAIT_MESH, shape_of_embedding, short_shard_attrs},
  [OP_OWN_ROWS_GRAD]  = {"own_rows_grad", 2, 2, 1, TRAIT_MESH | WEIGHT_GRAD | TRAIT_TYPED,
                         shape_of_embedding_grad, short_shard_attrs},

  [OP_KEEP] = {"keep", 1, 1, 0, TRAIT_KEEPS, NULL, ATTRS(NEEDED("name", ATTR_STRING))},
  [OP_TAKE] = {"take", 0, 0, 1, TRAIT_TAKES | TRAIT_TYPED, NULL,
               ATTRS(OPTIONAL("name", ATTR_STRING, 0), OPTIONAL("persistable", ATTR_BOOL, 0))},
};
// clang-format on

const op_info *op_info_of(op_kind kind) { return &table[kind]; }

op_kind op_kind_named(const char *name, size_t length) {
  for (op_kind kind = OP_OPAQUE + 1; length && kind < OP_KIND_COUNT; kind++) {
    const char *known = table[kind].name;
    if (known[0] == (name[0] | 0x20) && strncasecmp(known, name, length) == 0 && !known[length]) return kind;
  }
  return OP_OPAQUE;
}

const attr_spec *op_attr_spec(op_kind kind, const char *key) {
  for (const attr_spec *spec = table[kind].attrs; spec && spec->key; spec++)
    if (strcasecmp(spec->key, key) == 0) return spec;
  return NULL;
}
