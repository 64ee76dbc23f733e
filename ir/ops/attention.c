/* Attention, and the rotary embedding of its queries and keys. */
#include <inttypes.h>

#include "ir/ops/rules.h"

static const type *need_sequences(const shape_call *call, int i) {
  if (need_float(call, i, 0)->rank != 3)
    refuse(call, "%s, but must be [batch, time, width]", describe_operand(call, i));
  return operand(call, i);
}

static int64_t need_depth(const shape_call *call, const type *x) {
  if (width_of(x) % op_int(call->op, "heads") != 0)
    refuse(call, "the width, %" PRId64 ", is not a multiple of the %" PRId64 " heads", width_of(x),
           op_int(call->op, "heads"));
  return width_of(x) / op_int(call->op, "heads");
}

static type scores_of(const op *o, const type *q, const type *k) {
  return (type){
      .dtype = q->dtype, .rank = 4, .dims = {q->dims[0], op_int(o, "heads"), q->dims[1], k->dims[1]}};
}

static void check_extras(const shape_call *call, int first, const type *scores) {
  unsigned seen = 0;
  for (int i = first; i < call->arg_count; i++) {
    const type *t = operand(call, i);
    attention_extra extra = attention_extra_of(t);
    if (seen >> extra & 1)
      refuse(call, "%s, and an argument before it is of that kind; join the two", describe_operand(call, i));
    seen |= 1U << extra;
    if (extra == EXTRA_BIAS)
      need_broadcast(call, t, scores);
    else if (extra == EXTRA_HEADS)
      need_type(call, i, &(type){.dtype = DTYPE_I64, .rank = 1, .dims = {scores->dims[1]}});
    else
      need_type(call, i, &(type){.dtype = t->dtype, .rank = 2, .dims = {scores->dims[0], scores->dims[3]}});
    if (extra == EXTRA_DOCUMENTS && scores->dims[2] != scores->dims[3])
      refuse(call, "%s, but documents need as many queries as keys", describe_operand(call, i));
  }
}

/* Checks the arguments from q on, which is number `first`. Returns the type of the scores. */
static type check_attention(const shape_call *call, int first) {
  const type *q = need_sequences(call, first), *k = need_sequences(call, first + 1);
  int64_t depth = need_depth(call, q);
  bool is_grouped = width_of(q) && width_of(k) && width_of(k) % depth == 0 && width_of(q) % width_of(k) == 0;
  type keys = *q;
  keys.dims[1] = k->dims[1];
  if (is_grouped) keys.dims[2] = width_of(k);
  need_type(call, first + 1, &keys);
  need_type(call, first + 2, &keys);
  type scores = scores_of(call->op, q, k);
  check_extras(call, first + 3, &scores);
  return scores;
}

static void shape_of_attention(shape_call *call) {
  check_attention(call, 0);
  call->results[0] = *operand(call, 0);
}

static void gradient_of_attention(backward_pass *b, int dy) {
  int args[4 + EXTRA_COUNT] = {dy}, count = b->forward.arg_count + 1;
  for (int i = 1; i < count; i++) args[i] = forward_arg(b, i - 1);
  op header = backward_alike(b, OP_ATTENTION_GRAD), for_bias = backward_alike(b, OP_ATTENTION_GRAD_BIAS);
  if (op_float(&header, "dropout") > 0) {
    header = with_stream_of(b->m, header, b->m, &b->forward);
    for_bias = with_stream_of(b->m, for_bias, b->m, &b->forward);
  }
  give_results(b, 3, header, args, count);
  for (int i = 3; i < b->forward.arg_count; i++)
    if (wants_gradient(b, i)) give(b, i, gradient_step(b, i, for_bias, args, count));
}

enum { BY_SEQUENCE = 0, BY_HEAD = 2 };

static int64_t labels_of_attention(const shard_site *s, int tensor, int axis) {
  const type *t = site_type(s, tensor);
  int64_t label = axis == 1 ? NO_LABEL : axis;
  if (tensor > 2 && attention_extra_of(t) == EXTRA_HEADS) label = BY_HEAD;
  if (tensor > 2 && attention_extra_of(t) == EXTRA_BIAS) {
    axis += 4 - t->rank;
    label = axis > 1 || t->dims[axis - 4 + t->rank] == 1 ? NO_LABEL : axis ? BY_HEAD : BY_SEQUENCE;
  }
  return label == BY_SEQUENCE && op_float(s->op, "dropout") > 0 ? NO_LABEL : label;
}

/* The op on a shard's heads, where it is divided by them. `heads` are those of argument `tensor`. */
static op with_own_heads(const shard_site *s, int tensor) {
  if (s->result != BY_HEAD) return *s->op;
  int64_t all = op_int(s->op, "heads"), width = width_of(site_type(s, 0));
  int64_t heads = width ? width_of(site_type(s, tensor)) / (width / all) : all;
  if (heads % s->line.ranks)
    fail_at(module_context(s->out), op_location(s->source, s->op),
            "%s: its %" PRId64
            " heads%s do not divide among the %d ranks of --tp; choose a --tp that "
            "divides %" PRId64 ", or take the shard marks off the weights that feed it",
            s->op->name, heads, heads == all ? "" : " of keys", s->line.ranks, heads);
  return op_with(s->out, *s->op, attr_int("heads", all / s->line.ranks));
}

static int emit_attention(shard_site *s) {
  op header = with_own_heads(s, 1);
  int args[3 + EXTRA_COUNT], count = s->op->arg_count;
  bool needs_numbers = op_float(s->op, "dropout") > 0;
  if (needs_numbers) header = with_stream_of(s->out, header, s->source, s->op);
  for (int i = 0; i < count; i++) {
    args[i] = s->args[i];
    needs_numbers &= attention_extra_of(site_type(s, i)) != EXTRA_HEADS;
  }
  if (needs_numbers) args[count++] = add_own_numbers(s, op_int(s->op, "heads"));
  return build_value(s->out, header, args, count, s->name, NULL);
}

static const attr_spec attention_attrs[] = {NEEDED_IN("heads", ATTR_INT, 1, 1e9),
                                            OPTIONAL("causal", ATTR_BOOL, 0),
                                            RANGED("window", ATTR_INT, 0, 0, 1e15),
                                            RANGED("scale", ATTR_FLOAT, 0, -FLT_MAX, FLT_MAX),
                                            NOT_NEGATIVE("soft_cap", 0),
                                            RANGED("dropout", ATTR_FLOAT, 0, 0, 1),
                                            OPTIONAL("key", ATTR_STRING, 0),
                                            {0}};

/* Kernels skip what a causal mask or a window hides. */
static double flops_of_attention(const module *m, const op *o) {
  double keys = (double)arg_type(m, o, 1)->dims[1], window = (double)op_int(o, "window");
  double reach = window > 0 && window < keys ? window : keys,
         one_side = keys > 0 ? reach - reach * reach / keys / 2 : 0;
  return 4 * (double)type_count(result_type(m, o, 0)) * one_side * (op_bool(o, "causal") ? 1 : 2);
}

DEFINE_OP(ATTENTION, "attention", 3, 3 + EXTRA_COUNT, 1, .attrs = attention_attrs,
          .infer = shape_of_attention, .gradient = gradient_of_attention,
          .sharding = {labels_of_attention, emit_attention, RULE_PADDED}, .flops = flops_of_attention);

static void shape_of_attention_grad(shape_call *call) {
  check_attention(call, 1);
  need_type(call, 0, operand(call, 1));
  for (int i = 0; i < 3; i++) call->results[i] = *operand(call, i + 1);
}

DEFINE_OP(ATTENTION_GRAD, "attention_grad", 4, 4 + EXTRA_COUNT, 3, .traits = TRAITS_OF_GRAD,
          .attrs = attention_attrs, .infer = shape_of_attention_grad);

static void shape_of_attention_grad_bias(shape_call *call) {
  call->results[0] = check_attention(call, 1);
  need_type(call, 0, operand(call, 1));
}

DEFINE_OP(ATTENTION_GRAD_BIAS, "attention_grad_bias", 5, 4 + EXTRA_COUNT, 1, .traits = TRAITS_OF_GRAD,
          .attrs = attention_attrs, .infer = shape_of_attention_grad_bias);

static void shape_of_rotary(shape_call *call) {
  const type *x = need_sequences(call, 0), *cosines = need_float(call, 1, 2);
  type table = {.dtype = x->dtype, .rank = 3, .dims = {x->dims[0], x->dims[1], width_of(cosines)}};
  if (cosines->rank == 4)
    table = (type){.dtype = x->dtype, .rank = 4, .dims = {x->dims[0], 1, x->dims[1], table.dims[2]}};
  need_broadcast(call, cosines, &table);
  need_type(call, 2, cosines);
  if (cosines->dims[cosines->rank - 2] != x->dims[1] || width_of(cosines) % 2 ||
      width_of(cosines) > need_depth(call, x))
    refuse(call, "%s and %s, but a table has a row for each time, whose length is even and at most a head's",
           describe_operand(call, 0), describe_operand(call, 1));
  call->results[0] = *x;
}

static void gradient_of_rotary(backward_pass *b, int dy) {
  if (wants_gradient(b, 1) || wants_gradient(b, 2))
    fail_at(module_context(b->m), op_location(b->m, &b->forward),
            "rotary gives its tables no gradient; put stop_gradient on them, or spell it with mul");
  op header = op_with(b->m, backward_alike(b, OP_ROTARY),
                      attr_bool("transposed", !op_bool(&b->forward, "transposed")));
  give_op(b, 0, header, VALUES(dy, forward_arg(b, 1), forward_arg(b, 2)));
}

static int64_t labels_of_rotary(const shard_site *s, int tensor, int axis) {
  const type *t = site_type(s, tensor);
  if (tensor <= 0) return axis;
  return is_last_axis(s, tensor, axis) || t->dims[axis] == 1 ? NO_LABEL : axis == t->rank - 2;
}

static int emit_rotary(shard_site *s) {
  return build_value(s->out, with_own_heads(s, 0), s->args, 3, s->name, NULL);
}

DEFINE_OP(ROTARY, "rotary", 3, 3, 1,
          .attrs = ATTRS(NEEDED_IN("heads", ATTR_INT, 1, 1e9), OPTIONAL("transposed", ATTR_BOOL, 0)),
          .infer = shape_of_rotary, .gradient = gradient_of_rotary,
          .sharding = {labels_of_rotary, emit_rotary, 0});

static void shape_of_rotation(shape_call *call) {
  const type *t = call->given[0];
  if (t->dtype != DTYPE_F32 || t->rank != 2 || width_of(t) % 2)
    refuse(call, "its type must be f32[time, width], with an even width");
  if (op_float(call->op, "high_frequency") <= op_float(call->op, "low_frequency"))
    refuse(call, "high_frequency must be above low_frequency");
}

/* Its kernel reads the attributes in this order. */
DEFINE_OP(ROTATION, "rotation", 0, 0, 1, .traits = TRAITS_OF_SOURCE,
          .attrs = ATTRS(CHOICE("part", "cos|sin"), RANGED("theta", ATTR_FLOAT, 10000, FLT_MIN, FLT_MAX),
                         RANGED("factor", ATTR_FLOAT, 1, FLT_MIN, FLT_MAX),
                         NOT_NEGATIVE("original_length", 0), NOT_NEGATIVE("low_frequency", 1),
                         NOT_NEGATIVE("high_frequency", 4)),
          .infer = shape_of_rotation, .kernel = PORTABLE_BY_ELEMENT);
