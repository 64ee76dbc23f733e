/* Ops that choose between elements. */
#include "ir/ops/rules.h"

/* Of the arguments from `first` on, which must have one element type. */
static void broadcast_all(shape_call *call, int first) {
  call->results[0] = *operand(call, 0);
  for (int i = 1; i < call->arg_count; i++) {
    type so_far = call->results[0];
    if (!type_broadcast(&so_far, operand(call, i), &call->results[0]))
      refuse(call, "%s, which does not broadcast with the arguments before it", describe_operand(call, i));
    if (i > first && operand(call, i)->dtype != operand(call, first)->dtype)
      refuse(call, "%s and %s; cast one to the other's element type", describe_operand(call, first),
             describe_operand(call, i));
  }
  call->results[0].dtype = operand(call, first)->dtype;
}

static void shape_of_where(shape_call *call) {
  if (operand(call, 0)->dtype != DTYPE_BOOL)
    refuse(call, "%s, but a condition must be bool", describe_operand(call, 0));
  broadcast_all(call, 1);
}

static void gradient_of_where(backward_pass *b, int dy) {
  op constant = op_with(b->m, backward_op(b, OP_CONSTANT), attr_int("value", 0));
  int zero = build_value(b->m, constant, NULL, 0, gradient_name(b, 0),
                         &(type){.dtype = value_type(b->m, dy)->dtype});
  for (int i = 1; i <= 2; i++)
    if (wants_gradient(b, i))
      give(b, i,
           gradient_step(b, i, backward_op(b, OP_WHERE),
                         VALUES(forward_arg(b, 0), i == 1 ? dy : zero, i == 1 ? zero : dy)));
}

DEFINE_OP(WHERE, "where", 3, 3, 1, .infer = shape_of_where, .gradient = gradient_of_where,
          .sharding = {labels_of_elementwise, NULL, 0}, .kernel = PORTABLE_BY_ELEMENT);

static int spell_bound(decomposition *d, int x, const char *key, const char *beyond) {
  const attr *given = op_attr(&d->whole, key);
  if (!given) return x;
  int bound = spell_number(d, *given, x);
  return spell(d, part_of(d, OP_WHERE), VALUES(spell_comparison(d, x, beyond, bound), bound, x));
}

static void decompose_clamp(decomposition *d) {
  int y = spell_bound(d, spell_bound(d, d->args[0], "min", "lt"), "max", "gt");
  const type *t = value_type(d->m, y);
  spell_result(d, 0, op_with(d->m, part_of(d, OP_RESHAPE), attr_ints(d->m->store, "shape", t->dims, t->rank)),
               VALUES(y));
}

DEFINE_OP(CLAMP, "clamp", 1, 1, 1,
          .attrs = ATTRS(OPTIONAL("min", ATTR_FLOAT, 0), OPTIONAL("max", ATTR_FLOAT, 0)),
          .infer = shape_of_copy, .decompose = decompose_clamp);

static void shape_of_extreme(shape_call *call) { broadcast_all(call, 0); }

/* A NaN on either side wins. Equal floats share the gradient, as in PyTorch. */
static void decompose_extreme(decomposition *d) {
  int a = d->args[0], b = d->args[1];
  int wins = spell_comparison(d, a, d->whole.kind == OP_MAXIMUM ? "gt" : "lt", b), other = b;
  if (dtype_is_float(value_type(d->m, a)->dtype)) {
    op half = op_with(d->m, part_of(d, OP_SCALE), attr_float("by", 0.5));
    int first = spell(d, half, VALUES(a)), second = spell(d, half, VALUES(b));
    int mean = spell(d, part_of(d, OP_ADD), VALUES(first, second)); /* which is NaN if either is */
    int loses = spell_comparison(d, a, d->whole.kind == OP_MAXIMUM ? "lt" : "gt", b);
    other = spell(d, part_of(d, OP_WHERE), VALUES(loses, b, mean));
  }
  spell_result(d, 0, part_of(d, OP_WHERE), VALUES(wins, a, other));
}

DEFINE_OP(MAXIMUM, "maximum", 2, 2, 1, .infer = shape_of_extreme, .decompose = decompose_extreme);

DEFINE_OP(MINIMUM, "minimum", 2, 2, 1, .infer = shape_of_extreme, .decompose = decompose_extreme);
