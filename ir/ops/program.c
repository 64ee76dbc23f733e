/* Where values come from and go to: data, parameters, messages, and what passes between sub-programs. */

#include "ir/ops/rules.h"

static int gradient_or_zeros(backward_pass *b, int v) {
  int g = gradient_of(b, v);
  if (g != NO_VALUE) return g;
  const char *name = arena_format(b->m->store, "%s@zeros", b->m->values[v].name);
  return build_value(b->m, op_with(b->m, backward_op(b, OP_CONSTANT), attr_int("value", 0)), NULL, 0, name,
                     value_type(b->m, v));
}

/* NAME_grad(arguments, results, a gradient for each float result) gives a gradient for each float argument.
 */
static void gradient_of_opaque(backward_pass *b, int dy) {
  (void)dy;
  size_t arg_count = (size_t)b->forward.arg_count;
  int *args = arena_ints(b->scratch, arg_count + 2 * (size_t)b->forward.result_count, NO_VALUE);
  const char **names = arena_alloc(b->scratch, arg_count, sizeof *names);
  const type **types = arena_alloc(b->scratch, arg_count, sizeof *types);
  op_draft draft = {backward_alike(b, OP_OPAQUE), args, 0, names, 0, types};
  draft.header.name = arena_format(b->m->store, "%s_grad", b->forward.name);
  draft.header.traits |= TRAIT_GRADIENT;
  for (int i = 0; i < b->forward.arg_count; i++) {
    args[draft.arg_count++] = forward_arg(b, i);
    if (!dtype_is_float(forward_type(b, i)->dtype)) continue;
    names[draft.result_count] = gradient_name(b, i);
    types[draft.result_count++] = forward_type(b, i);
  }
  int first = b->forward.first_result, end = first + b->forward.result_count;
  for (int v = first; v < end; v++) args[draft.arg_count++] = v;
  for (int v = first; v < end; v++)
    if (dtype_is_float(value_type(b->m, v)->dtype)) args[draft.arg_count++] = gradient_or_zeros(b, v);
  if (op_is_divisible(&b->forward)) {
    for (int i = 0, k = 0; i < b->forward.arg_count; i++)
      if (dtype_is_float(forward_type(b, i)->dtype))
        give_op(b, i, op_with(b->m, draft.header, attr_int("only", k++)), args, draft.arg_count);
    return;
  }
  int g = build_op(b->m, &draft);
  for (int i = 0; i < b->forward.arg_count; i++)
    if (dtype_is_float(forward_type(b, i)->dtype)) give(b, i, g++);
}

DEFINE_OP(OPAQUE, "", 0, ANY_COUNT, ANY_COUNT, .traits = TRAIT_TYPED, .gradient = gradient_of_opaque);

DEFINE_OP(INPUT, "input", 0, 0, 1, .traits = TRAITS_OF_SOURCE | TRAIT_NAMED);

static void shape_of_constant(shape_call *call) {
  static const double least[] = {[DTYPE_I8] = -128, [DTYPE_I32] = -0x1p31, [DTYPE_I64] = -0x1p63};
  static const double beyond[] = {
      [DTYPE_BOOL] = 2, [DTYPE_U8] = 256, [DTYPE_I8] = 128, [DTYPE_I32] = 0x1p31, [DTYPE_I64] = 0x1p63};
  dtype element = call->given[0]->dtype;
  if (dtype_is_float(element) || (element == DTYPE_I64 && op_attr(call->op, "value")->kind == ATTR_INT))
    return;
  double number = op_float(call->op, "value");
  if (!(number >= least[element] && number < beyond[element]) || (double)(int64_t)number != number)
    refuse(call, "%s cannot hold the value %g", dtype_name(element), number);
}

DEFINE_OP(CONSTANT, "constant", 0, 0, 1, .traits = TRAITS_OF_SOURCE,
          .attrs = ATTRS(NEEDED("value", ATTR_FLOAT)), .infer = shape_of_constant);

static void shape_of_declared(shape_call *call) {
  const attr *whole = op_attr(call->op, "whole");
  bool divided = false;
  for (grid_axis axis = 0; axis < GRID_AXES; axis++) {
    int spread = declared_spread(call->op, axis);
    if (spread >= 0) need_axis(call, spread, call->given[0]);
    divided |= spread >= 0;
  }
  if (divided != (whole != NULL)) refuse(call, "whole goes together with tp_axis or dp_axis, or their like");
  if (!whole) return;
  if (whole->count != call->given[0]->rank) refuse(call, "whole must have one size for each axis");
  type undivided = declared_whole(call->op, call->given[0]);
  if (type_bytes(&undivided) < 0) refuse(call, "whole must be the shape of a tensor of at most 2^48 bytes");
}

static void shape_of_param(shape_call *call) {
  shape_of_declared(call);
  if (op_bool(call->op, "experts")) need_axis(call, 0, call->given[0]);
  if (op_attr(call->op, "shard")) need_axis(call, op_int(call->op, "shard"), call->given[0]);
}

DEFINE_OP(PARAM, "param", 0, 0, 1, .traits = TRAITS_OF_SOURCE | TRAIT_NAMED | TRAIT_PERSISTS,
          .attrs = ATTRS(CHOICE("init", "normal|zeros|ones"), NOT_NEGATIVE("std", 0.02),
                         OPTIONAL("trainable", ATTR_BOOL, 1), NOT_NEGATIVE("weight_decay", 0),
                         OPTIONAL("checksum", ATTR_STRING, 0), OPTIONAL("shard", ATTR_INT, 0),
                         OPTIONAL("experts", ATTR_BOOL, 0), OPTIONAL("stored_in", ATTR_STRING, 0),
                         RANGED("stored_from", ATTR_INT, 0, 0, 1e15), DIVIDED_ATTRS),
          .infer = shape_of_param);

DEFINE_OP(OUTPUT, "output", 1, ANY_COUNT, 0);

DEFINE_OP(SEND, "send", 1, 1, 0, .traits = TRAIT_SENDS, .attrs = MESSAGE_ATTRS("to"));

DEFINE_OP(RECV, "recv", 0, 0, 1, .traits = TRAIT_RECEIVES | TRAIT_TYPED, .attrs = MESSAGE_ATTRS("from"));

DEFINE_OP(STATE, "state", 0, 0, 1, .traits = TRAIT_TYPED | TRAIT_NAMED | TRAIT_PERSISTS,
          .attrs = ATTRS(DIVIDED_ATTRS), .infer = shape_of_declared);

DEFINE_OP(KEEP, "keep", 1, 1, 0, .traits = TRAIT_KEEPS, .attrs = ATTRS(NEEDED("name", ATTR_STRING)));

DEFINE_OP(TAKE, "take", 0, 0, 1, .traits = TRAIT_TAKES | TRAIT_TYPED,
          .attrs = ATTRS(OPTIONAL("name", ATTR_STRING, 0), OPTIONAL("persistable", ATTR_BOOL, 0)));
