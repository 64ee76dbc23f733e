/* The little that splitting has to know of Paddle's ops. */
#include <stdlib.h>
#include <string.h>

#include "ir/paddle/dialect.h"

const char *const paddle_dialect_names[] = {"builtin", "pd_op", "cf", "custom_op", "pd_dist"};
const char *const paddle_list_keys[] = {"A", "OA", "DA", "QA"};
const char *const paddle_parameter_flags[2][PADDLE_PARAMETER_FLAGS] = {
    {"is_distributed", "is_parameter", "need_clip"}, {"persistable", "stop_gradient", "trainable"}};

const type paddle_text_null_type = {.dtype = DTYPE_BOOL, .rank = 1, .spelling = "<<NULL TYPE>>"};
const type paddle_json_null_type = {.dtype = DTYPE_BOOL, .rank = 1, .spelling = "{\"#\":\"NULL\"}"};
const type paddle_unknown_type = {.dtype = DTYPE_OTHER, .spelling = "<<UNKNOWN TYPE>>"};

static const struct {
  const char *name;
  unsigned traits;
} known_ops[] = {
    {"pd_op.data", TRAIT_NAMED},
    {"builtin.parameter", TRAIT_NAMED},
    {"builtin.get_parameter", TRAIT_NAMED},
    {"builtin.shadow_output", TRAIT_KEEPS},
    {"pd_op.send_v2", TRAIT_SENDS},
    {"pd_op.recv_v2", TRAIT_RECEIVES},
    {"cf.tuple_pop", TRAIT_GRADIENT},
};

static const char *const optimizers[] = {
    "adadelta",
    "adagrad",
    "adam",
    "adamax",
    "adamw",
    "asgd",
    "decayed_adagrad",
    "dgc_momentum",
    "dpsgd",
    "ftrl",
    "fused_adam",
    "lamb",
    "lars_momentum",
    "merged_adam",
    "merged_momentum",
    "momentum",
    "nadam",
    "radam",
    "rmsprop",
    "rprop",
    "sgd",
    "check_finite_and_unscale",
    "update_loss_scaling",
};

static const char *after_dialect(const char *name) {
  const char *dot = strchr(name, '.');
  return dot ? dot + 1 : name;
}

unsigned paddle_traits(const char *name) {
  for (size_t i = 0; i < sizeof known_ops / sizeof *known_ops; i++)
    if (strcmp(name, known_ops[i].name) == 0) return known_ops[i].traits;
  name = after_dialect(name);
  size_t length = strlen(name);
  if (length && name[length - 1] == '_') length--; /* the form that works in place */
  for (size_t i = 0; i < sizeof optimizers / sizeof *optimizers; i++)
    if (strlen(optimizers[i]) == length && memcmp(name, optimizers[i], length) == 0) return TRAIT_OPTIMIZER;
  for (const char *at = strstr(name, "_grad"); at; at = strstr(at + 1, "_grad"))
    if (at[5] == '\0' || at[5] == '_') return TRAIT_GRADIENT;
  return 0;
}

const char *paddle_short_name(const op *o) { return after_dialect(o->name); }

bool paddle_works_in_place(const op *o) { return o->arg_count && o->name[strlen(o->name) - 1] == '_'; }

const char *op_stream(const op *o) {
  const char *stream = op_string(o, "execution_stream");
  bool computes = !stream || !*stream || strcmp(stream, "DefaultStream") == 0 || strcmp(stream, "auto") == 0;
  return computes ? COMPUTE_STREAM : stream;
}

bool paddle_may_overlap(const op *o) {
  const char *name = paddle_short_name(o);
  const attr *how = op_attr(o, "reduce_type");
  bool sums = strstr(name, "allreduce_sum") ||
              (strncmp(name, "all_reduce", strlen("all_reduce")) == 0 && (!how || how->integer == 0));
  return sums && !(o->traits & TRAIT_GRADIENT) && strcmp(op_stream(o), COMPUTE_STREAM) == 0;
}

const paddle_op *paddle_details(const op *o) {
  static const paddle_op none;
  return o->extra ? o->extra : &none;
}

op paddle_input(arena *store, paddle_op details) {
  op input = op_blank(OP_OPAQUE);
  input.name = details.form == PADDLE_KEYWORD ? "keyword argument" : "block argument";
  input.traits = details.form == PADDLE_KEYWORD ? TRAIT_TAKES : 0;
  input.extra = arena_copy(store, &details, 1, sizeof details);
  return input;
}

/* Until Paddle has made its tensors dense, the chunk is the last part of op_dist_attr. */
int64_t paddle_chunk_id(const op *o) {
  const attr *plain = op_attr(o, "chunk_id"), *distributed = op_attr(o, "op_dist_attr");
  if (plain && plain->integer >= 0) return plain->integer;
  if (!distributed) return -1;
  if (distributed->kind == ATTR_LIST && distributed->count) {
    const attr *last = &distributed->items[distributed->count - 1];
    return last->kind == ATTR_INT && last->integer >= 0 ? last->integer : -1;
  }
  const char *field = strstr(distributed->spelling, "chunk_id:");
  int64_t chunk = field ? strtoll(field + strlen("chunk_id:"), NULL, 10) : -1;
  return chunk < 0 ? -1 : chunk;
}

bool paddle_role_is_new(const op *o) {
  if (o->role == ROLE_UNSET || paddle_is_input(o)) return false;
  const attr *stated = op_attr(o, "op_role");
  return !stated || stated->integer == ROLE_UNSET;
}
