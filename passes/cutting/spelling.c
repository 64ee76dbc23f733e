#include "passes/cutting/spelling.h"

#include "ir/build.h"
#include "ir/paddle/dialect.h"

static const type paddle_number = {.dtype = DTYPE_F32, .rank = 1, .dims = {1}, .spelling = "tensor<1xf32>"};

#define SETTINGS(...) (const attr[]){__VA_ARGS__}, (int)(sizeof((const attr[]){__VA_ARGS__}) / sizeof(attr))

/* Returns its result, if it is given a type. */
static int add_paddle_op(module *m, const op *like, const char *name, const attr *attrs, int attr_count,
                         const int *args, int arg_count, const type *t) {
  op header = op_like(OP_OPAQUE, like);
  header.name = name;
  header.traits = (uint16_t)paddle_traits(name);
  header.attrs = arena_copy(m->store, attrs, (size_t)attr_count, sizeof *attrs);
  header.attr_count = (uint16_t)attr_count;
  module_add_op(m, &header, args, arg_count);
  return t ? module_add_result(m, arena_format(m->store, "added_%d", m->value_count), t) : NO_VALUE;
}

static attr word(const char *key, const char *spelling) {
  return (attr){.key = key, .kind = ATTR_STRING, .string = spelling, .spelling = spelling};
}

static attr paddle_dtype(const type *t) {
  static const char *const names[DTYPE_OTHER + 1] = {
      [DTYPE_BOOL] = "bool",   [DTYPE_U8] = "uint8",       [DTYPE_I8] = "int8",       [DTYPE_I32] = "int32",
      [DTYPE_I64] = "int64",   [DTYPE_F16] = "float16",    [DTYPE_BF16] = "bfloat16", [DTYPE_F32] = "float32",
      [DTYPE_F64] = "float64", [DTYPE_OTHER] = "undefined"};
  return word("dtype", names[t->dtype]);
}

static int add_paddle_number(module *m, const op *like, double number) {
  return add_paddle_op(
      m, like, "pd_op.full",
      SETTINGS(paddle_dtype(&paddle_number), word("place", "Place(cpu)"),
               attr_ints(m->store, "shape", paddle_number.dims, 1), attr_float("value", number)),
      NULL, 0, &paddle_number);
}

/* As in Paddle's own pipelines, each channel is a ring of two, in which the sender is first. */
void spell_send(module *m, const op *like, channel c, int v, const char *tag) {
  if (is_paddle(m))
    add_paddle_op(
        m, like, "pd_op.send_v2",
        SETTINGS(attr_bool("dynamic_shape", false), attr_int("peer", 1), attr_int("peer_rank", c.to_rank),
                 attr_int("ring_id", c.number), attr_bool("use_calc_stream", true)),
        VALUES(v), NULL);
  else
    build_value(m,
                op_with(m, op_with(m, op_like(OP_SEND, like), attr_int("to", c.to)), attr_string("tag", tag)),
                VALUES(v), NULL, NULL);
}

int spell_receive(module *m, const op *like, channel c, const type *t, const char *tag, const char *name) {
  if (!is_paddle(m))
    return build_value(
        m, op_with(m, op_with(m, op_like(OP_RECV, like), attr_int("from", c.from)), attr_string("tag", tag)),
        NULL, 0, name, t);
  return add_paddle_op(m, like, "pd_op.recv_v2",
                       SETTINGS(paddle_dtype(t), attr_bool("dynamic_shape", false),
                                attr_ints(m->store, "out_shape", t->dims, t->rank), attr_int("peer", 0),
                                attr_int("peer_rank", c.from_rank), attr_int("ring_id", c.number),
                                attr_bool("use_calc_stream", true)),
                       NULL, 0, t);
}

int spell_accumulator(module *m, const op *like, const type *t, const char *name) {
  if (!is_paddle(m))
    return build_value(m, op_like(OP_STATE, like), NULL, 0, arena_format(m->store, "%s@sum", name), t);
  const char *key = arena_format(m->store, "sum_%s@GRAD@MERGE", name);
  op taken = paddle_input(m->store, (paddle_op){.form = PADDLE_KEYWORD, .key = key, .states_type = true});
  taken = op_with(m, taken, attr_bool("persistable", true));
  taken.role = like->role;
  taken.stage = like->stage;
  module_add_op(m, &taken, NULL, 0);
  return module_add_result(m, arena_format(m->store, "kwarg_%s", key), t);
}

void spell_accumulation(module *m, const op *like, int accumulator, int v) {
  if (is_paddle(m))
    add_paddle_op(m, like, "pd_op.add_", NULL, 0, VALUES(accumulator, v), value_type(m, v));
  else
    build_value(m, op_like(OP_SUM_TO, like), VALUES(v, accumulator), NULL, NULL);
}

int spell_mean(module *m, const op *like, int accumulator, int count, const char *name) {
  if (!is_paddle(m))
    return build_value(m, op_with(m, op_like(OP_SCALE, like), attr_float("by", 1.0 / count)),
                       VALUES(accumulator), name, NULL);
  const type *t = value_type(m, accumulator);
  int share = add_paddle_number(m, like, 1.0 / count);
  int mean = add_paddle_op(m, like, "pd_op.scale",
                           SETTINGS(attr_int("bias", 0), attr_bool("bias_after_scale", true)),
                           VALUES(accumulator, share), t);
  int zero = add_paddle_number(m, like, 0);
  add_paddle_op(m, like, "pd_op.fill_", NULL, 0, VALUES(accumulator, zero), t);
  return mean;
}
