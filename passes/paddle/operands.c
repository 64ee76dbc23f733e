/* Reading the op that is being lowered, and recording what its results become. */
#include "ir/ops/decomposition.h"
#include "passes/paddle/lowering.h"

void cannot_lower(const lowering *l, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *reason = arena_vformat(l->scratch, format, arguments);
  va_end(arguments);
  fail(l->scratch->context, PS_ERROR_INPUT, "%s", reason);
}

bool has_operand(const lowering *l, int i) {
  return i >= 0 && i < l->op->arg_count && op_args(l->m, l->op)[i] != NO_VALUE;
}

lowered *lowered_operand(const lowering *l, int i) {
  if (!has_operand(l, i)) cannot_lower(l, "operand %d is missing", i);
  return l->map[op_args(l->m, l->op)[i]];
}

int tensor_operand(lowering *l, int i) { return as_tensor(l, lowered_operand(l, i)); }

const type *operand_type(const lowering *l, int i) {
  const type *t = lowered_operand(l, i)->type;
  if (type_bytes(t) < 0) cannot_lower(l, "operand %d is no tensor of a known size", i);
  return t;
}

static double number_in(const lowering *l, const attr *a) {
  if (a->kind != ATTR_INT && a->kind != ATTR_FLOAT && a->kind != ATTR_BOOL)
    cannot_lower(l, "%s is no number", a->key ? a->key : "an entry of a list");
  return a->kind == ATTR_FLOAT ? a->real : (double)a->integer;
}

double number_attr(const lowering *l, const char *key, double fallback) {
  const attr *stated = op_attr(l->op, key);
  return stated ? number_in(l, stated) : fallback;
}

static double number_of(const lowering *l, const lowered *x, int64_t index) {
  if (!x->number_count) cannot_lower(l, "an operand that must be a constant is computed");
  return x->numbers[x->number_count == 1 ? 0 : index];
}

double number_operand(const lowering *l, int i, const char *key) {
  if (has_operand(l, i)) return number_of(l, lowered_operand(l, i), 0);
  if (!key || !op_attr(l->op, key)) cannot_lower(l, "%s is missing", key ? key : "an operand");
  return number_attr(l, key, 0);
}

/* Ends of slices may be as large as 64 bits allow. */
static int64_t whole(double number) {
  return number > (double)MAX_EXACT_INTEGER     ? MAX_EXACT_INTEGER
         : number >= -(double)MAX_EXACT_INTEGER ? (int64_t)number
                                                : -MAX_EXACT_INTEGER;
}

int integers_operand(const lowering *l, int i, const char *key, int64_t integers[MAX_RANK]) {
  const lowered *x = has_operand(l, i) ? lowered_operand(l, i) : NULL;
  const attr *list = !x && key ? op_attr(l->op, key) : NULL;
  if (!x && !list) return 0;
  int64_t count = !x         ? (list->kind == ATTR_LIST ? list->count : 1)
                  : x->items ? x->item_count
                             : type_count(x->type);
  if (count < 0 || count > MAX_RANK) cannot_lower(l, "a list of axes or sizes has over %d entries", MAX_RANK);
  for (int k = 0; k < count; k++) {
    if (x)
      integers[k] = whole(x->items ? number_of(l, x->items[k], 0) : number_of(l, x, k));
    else
      integers[k] = whole(number_in(l, list->kind == ATTR_LIST ? &list->items[k] : list));
  }
  return (int)count;
}

int axis_of(const lowering *l, double axis, int rank) {
  if (!(axis >= -rank && axis < rank)) cannot_lower(l, "there is no axis %g among %d", axis, rank);
  return (int)axis + (axis < 0 ? rank : 0);
}

bool is_wanted(const lowering *l, int result) {
  return result < l->op->result_count && !paddle_is_null(result_type(l->m, l->op, result));
}

const type *declared_type(const lowering *l, int result) {
  if (!is_wanted(l, result)) cannot_lower(l, "result %d is missing", result);
  const type *t = result_type(l->m, l->op, result);
  if (type_bytes(t) < 0)
    cannot_lower(l, "%s has no fixed size; build the program with static shapes",
                 describe_type(l->scratch, t));
  return t;
}

lowered *give_record(lowering *l, int result, lowered record) {
  lowered *kept = arena_copy(l->scratch, &record, 1, sizeof record);
  if (result < l->op->result_count) l->map[l->op->first_result + result] = kept;
  return kept;
}

void give_result(lowering *l, int result, int v) {
  if (!is_wanted(l, result)) return;
  const type *declared = result_type(l->m, l->op, result);
  if (type_count(declared) == type_count(type_of(l, v))) v = emit_reshape(l, v, declared);
  if (type_bytes(declared) >= 0 && !type_same_shape(declared, type_of(l, v)))
    cannot_lower(l, "its operands give %s, not %s", describe_type(l->scratch, type_of(l, v)),
                 describe_type(l->scratch, declared));
  /* A value of its own, since the buffer may be overwritten. */
  if (value_op(l->out, v)->traits & TRAIT_PERSISTS) v = emit_map(l, OP_STOP_GRADIENT, v);
  give_record(l, result, (lowered){.type = type_of(l, v), .value = v});
}

static const type *plain(const lowering *l, const type *t) {
  type ours = *t;
  ours.spelling = NULL;
  return module_type(l->out, &ours);
}

static int declare(lowering *l, const lowered *x) {
  op header = op_like(x->starts_at_zero ? OP_STATE : OP_PARAM, &l->place);
  if (!x->starts_at_zero && x->type->rank < 2)
    op_set_attr(l->out->store, &header, attr_string("init", "zeros"));
  return build_value(l->out, header, NULL, 0, x->storage, plain(l, x->type));
}

typedef struct listing {
  int stage, role, value;
} listing;

/* It takes an op for each number, so the ops of one stage and role share the result. */
static int list_numbers(lowering *l, lowered *x) {
  if (x->listed && x->listed->stage == l->place.stage && x->listed->role == l->place.role)
    return x->listed->value;
  int *parts = arena_ints(l->scratch, (size_t)x->number_count, NO_VALUE);
  for (int i = 0; i < x->number_count; i++)
    parts[i] = emit_filled(l, &(type){.dtype = x->type->dtype, .rank = 1, .dims = {1}}, x->numbers[i]);
  listing made = {l->place.stage, l->place.role,
                  emit_reshape(l, emit_concat(l, parts, x->number_count, 0), x->type)};
  x->listed = arena_copy(l->scratch, &made, 1, sizeof made);
  return made.value;
}

int as_tensor(lowering *l, lowered *x) {
  if (x->value != NO_VALUE) return x->value;
  if (x->storage && type_bytes(x->type) >= 0) return x->value = declare(l, x);
  if (!x->number_count) cannot_lower(l, "it uses a result that pipesplit does not compute");
  return x->number_count == 1 ? emit_filled(l, x->type, x->numbers[0]) : list_numbers(l, x);
}

lowered *snapshot(lowering *l, lowered *x) {
  lowered copy = *x;
  if (x->storage) copy = (lowered){.type = x->type, .value = emit_map(l, OP_STOP_GRADIENT, as_tensor(l, x))};
  return arena_copy(l->scratch, &copy, 1, sizeof copy);
}

void overwrite(lowering *l, lowered *x, int v) {
  if (x->storage)
    emit_op(l, OP_ASSIGN, VALUES(as_tensor(l, x), emit_reshape(l, v, x->type)), NO_SETTINGS, NULL);
  else
    *x = (lowered){.type = type_of(l, v), .value = v};
}

int emit_op(lowering *l, op_kind kind, const int *args, int arg_count, const attr *attrs, int attr_count,
            const type *given) {
  op header = op_like(kind, &l->place);
  if (attr_count) header.attrs = arena_copy(l->out->store, attrs, (size_t)attr_count, sizeof *attrs);
  header.attr_count = (uint16_t)attr_count;
  const char *name =
      op_info_of(kind)->results ? arena_format(l->out->store, "@%d", l->out->value_count) : NULL;
  if (!op_info_of(kind)->decompose)
    return build_value(l->out, header, args, arg_count, name, given ? plain(l, given) : NULL);
  int result;
  decompose_op(l->out, &header, args, &name, &result);
  return result;
}

int emit_input(lowering *l, const char *name, const type *t) {
  return build_value(l->out, op_like(OP_INPUT, &l->place), NULL, 0, name, plain(l, t));
}
