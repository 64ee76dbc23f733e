/* Ops that work on each line of a tensor along one axis. */
#include <inttypes.h>

#include "ir/ops/rules.h"

#define LAST_AXIS OPTIONAL("axis", ATTR_INT, -1)

static int need_own_axis(const shape_call *call, const type *x) {
  return need_axis(call, op_int(call->op, "axis"), x);
}

static void shape_of_iota(shape_call *call) {
  need_own_axis(call, call->given[0]);
  if (call->given[0]->dtype == DTYPE_BOOL) refuse(call, "booleans cannot count; give it another type");
}

DEFINE_OP(IOTA, "iota", 0, 0, 1, .traits = TRAITS_OF_SOURCE, .attrs = ATTRS(LAST_AXIS),
          .infer = shape_of_iota, .kernel = PORTABLE_BY_LINE);

static void shape_of_gather(shape_call *call) {
  type lined_up = *operand(call, 0);
  const type *places = operand(call, 1);
  int axis = need_own_axis(call, &lined_up);
  if (dtype_is_float(places->dtype) || places->dtype == DTYPE_BOOL)
    refuse(call, "%s, but indices must be integers", describe_operand(call, 1));
  lined_up.dims[axis] = places->dims[axis];
  if (!type_same_shape(&lined_up, places))
    refuse(call, "%s and %s, but they may differ only along axis %d", describe_operand(call, 0),
           describe_operand(call, 1), axis);
  call->results[0] = lined_up;
}

static void gradient_of_gather(backward_pass *b, int dy) {
  op constant = op_with(b->m, backward_op(b, OP_CONSTANT), attr_int("value", 0));
  type sums = *forward_type(b, 0);
  if (sums.dtype == DTYPE_BF16) sums.dtype = DTYPE_F32;
  int zeros = build_value(b->m, constant, NULL, 0, gradient_name(b, 0), &sums);
  give(b, 0, gradient_step(b, 0, backward_alike(b, OP_SCATTER_ADD), VALUES(zeros, forward_arg(b, 1), dy)));
}

DEFINE_OP(GATHER, "gather", 2, 2, 1, .attrs = ATTRS(LAST_AXIS), .infer = shape_of_gather,
          .gradient = gradient_of_gather, .sharding = {labels_but_its_axis, NULL, 0},
          .kernel = PORTABLE_BY_INDEX);

static void shape_of_scatter_add(shape_call *call) {
  shape_of_gather(call);
  need_type(call, 2, &call->results[0]);
  shape_of_copy(call);
}

static void gradient_of_scatter_add(backward_pass *b, int dy) {
  give(b, 0, dy);
  give_op(b, 2, backward_alike(b, OP_GATHER), VALUES(dy, forward_arg(b, 1)));
}

DEFINE_OP(SCATTER_ADD, "scatter_add", 3, 3, 1, .attrs = ATTRS(LAST_AXIS), .infer = shape_of_scatter_add,
          .gradient = gradient_of_scatter_add, .sharding = {labels_but_its_axis, NULL, 0},
          .kernel = PORTABLE_BY_INDEX);

static const attr_spec top_attrs[] = {
    OPTIONAL("largest", ATTR_BOOL, 1), RANGED("k", ATTR_INT, 1, 1, 1e15), LAST_AXIS, {0}};

/* The type of the first k along the axis. */
static type first_of(const shape_call *call, int64_t k, dtype element) {
  type t = *operand(call, 0);
  int axis = need_own_axis(call, &t);
  if (k > t.dims[axis])
    refuse(call, "%s, which has fewer than %" PRId64 " elements along axis %d", describe_operand(call, 0), k,
           axis);
  t.dims[axis] = k;
  t.dtype = element;
  return t;
}

static void shape_of_top_places(shape_call *call) {
  call->results[0] = first_of(call, op_int(call->op, "k"), DTYPE_I64);
}

DEFINE_OP(TOP_PLACES, "top_places", 1, 1, 1, .attrs = top_attrs, .infer = shape_of_top_places,
          .sharding = {labels_but_its_axis, NULL, 0}, .kernel = PORTABLE_BY_LINE);

static void shape_of_topk(shape_call *call) {
  call->results[0] = first_of(call, op_int(call->op, "k"), operand(call, 0)->dtype);
  call->results[1] = first_of(call, op_int(call->op, "k"), DTYPE_I64);
}

static void decompose_topk(decomposition *d) {
  spell_result(d, 1, part_of(d, OP_TOP_PLACES), VALUES(d->args[0]));
  spell_result(d, 0, part_of(d, OP_GATHER), VALUES(d->args[0], d->results[1]));
}

DEFINE_OP(TOPK, "topk", 1, 1, 2, .attrs = top_attrs, .infer = shape_of_topk, .decompose = decompose_topk);

static const attr_spec fold_attrs[] = {LAST_AXIS, OPTIONAL("keep", ATTR_BOOL, 0), {0}};

/* From a type whose axis has size 1. */
static type folded(const op *o, type t) {
  if (op_bool(o, "keep")) return t;
  for (int axis = op_axis(o, &t); axis + 1 < t.rank; axis++) t.dims[axis] = t.dims[axis + 1];
  t.dims[--t.rank] = 0;
  return t;
}

static void spell_folded(decomposition *d, int kept) {
  type t = folded(&d->whole, *value_type(d->m, kept));
  spell_result(d, 0, op_with(d->m, part_of(d, OP_RESHAPE), attr_ints(d->m->store, "shape", t.dims, t.rank)),
               VALUES(kept));
}

static int spell_largest(decomposition *d) {
  int place = spell(d, part_of(d, OP_TOP_PLACES), VALUES(d->args[0]));
  return spell(d, part_of(d, OP_GATHER), VALUES(d->args[0], place));
}

static void shape_of_argmax(shape_call *call) {
  call->results[0] = folded(call->op, first_of(call, 1, DTYPE_I64));
}

static void decompose_argmax(decomposition *d) {
  spell_folded(d, spell(d, part_of(d, OP_TOP_PLACES), VALUES(d->args[0])));
}

DEFINE_OP(ARGMAX, "argmax", 1, 1, 1, .attrs = fold_attrs, .infer = shape_of_argmax,
          .decompose = decompose_argmax);

static void shape_of_max(shape_call *call) {
  call->results[0] = folded(call->op, first_of(call, 1, operand(call, 0)->dtype));
}

static void decompose_max(decomposition *d) { spell_folded(d, spell_largest(d)); }

DEFINE_OP(MAX, "max", 1, 1, 1, .attrs = fold_attrs, .infer = shape_of_max, .decompose = decompose_max);

static void shape_of_logsumexp(shape_call *call) {
  need_float(call, 0, 1);
  shape_of_max(call);
}

/* The largest is taken out first, unless it is infinite. */
static void decompose_logsumexp(decomposition *d) {
  int x = d->args[0], largest = spell(d, part_of(d, OP_STOP_GRADIENT), VALUES(spell_largest(d)));
  int zero = spell_number(d, attr_int(NULL, 0), x);
  int is_finite = spell_comparison(d, spell(d, part_of(d, OP_SUB), VALUES(largest, largest)), "eq", zero);
  int shift = spell(d, part_of(d, OP_WHERE), VALUES(is_finite, largest, zero));
  int powers = spell(d, part_of(d, OP_EXP), VALUES(spell(d, part_of(d, OP_SUB), VALUES(x, shift))));
  int64_t axis = op_int(&d->whole, "axis");
  op sum = op_with(d->m, op_with(d->m, part_of(d, OP_SUM), attr_bool("keep", true)),
                   attr_ints(d->m->store, "axes", &axis, 1));
  int logarithm = spell(d, part_of(d, OP_LOG), VALUES(spell(d, sum, VALUES(powers))));
  spell_folded(d, spell(d, part_of(d, OP_ADD), VALUES(logarithm, shift)));
}

DEFINE_OP(LOGSUMEXP, "logsumexp", 1, 1, 1, .attrs = fold_attrs, .infer = shape_of_logsumexp,
          .decompose = decompose_logsumexp);

static void shape_of_cumsum(shape_call *call) {
  need_own_axis(call, operand(call, 0));
  shape_of_copy(call);
  if (!dtype_is_float(call->results[0].dtype)) call->results[0].dtype = DTYPE_I64;
}

static void gradient_of_cumsum(backward_pass *b, int dy) {
  attr backwards = attr_bool("reverse", !op_bool(&b->forward, "reverse"));
  give_op(b, 0, op_with(b->m, backward_alike(b, OP_CUMSUM), backwards), VALUES(dy));
}

DEFINE_OP(CUMSUM, "cumsum", 1, 1, 1, .traits = TRAIT_PROMOTES,
          .attrs = ATTRS(OPTIONAL("reverse", ATTR_BOOL, 0), LAST_AXIS), .infer = shape_of_cumsum,
          .gradient = gradient_of_cumsum, .sharding = {labels_but_its_axis, NULL, RULE_PADDED},
          .kernel = PORTABLE_BY_LINE);
