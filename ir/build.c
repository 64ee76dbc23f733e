#include "ir/build.h"

#include <string.h>
#include <strings.h>

#include "ir/dialect.h"
#include "ir/shape_checks.h"

enum { MOST_MIXED_OPERANDS = 12 }; /* attention_grad has 11 */

static bool is_choice(const char *choices, const char *word) {
  size_t length = strlen(word);
  for (const char *at = choices; at; at = strchr(at, '|') ? strchr(at, '|') + 1 : NULL)
    if (strcspn(at, "|") == length && strncasecmp(at, word, length) == 0) return true;
  return false;
}

static bool has_kind(const attr *a, attr_kind kind) {
  if (kind == ATTR_FLOAT) return a->kind == ATTR_FLOAT || a->kind == ATTR_INT || a->kind == ATTR_BOOL;
  for (int i = 0; a->kind == ATTR_LIST && i < a->count; i++)
    if (a->items[i].kind != ATTR_INT) return false;
  return a->kind == kind;
}

static noreturn void refuse_unknown_attr(const shape_call *call, const attr *a) {
  writer known = {.arena = call->m->store};
  for (const attr_spec *spec = op_info_of(call->op->kind)->attrs; spec && spec->key; spec++)
    write_format(&known, "%s, ", spec->key);
  refuse(call, "there is no attribute '%s'; it takes %srole and stage", a->key, writer_text(&known));
}

static void check_attr(const shape_call *call, const attr *a) {
  static const char *const kinds[] = {[ATTR_INT] = "an integer",
                                      [ATTR_FLOAT] = "a number",
                                      [ATTR_BOOL] = "true or false",
                                      [ATTR_STRING] = "a string in double quotes",
                                      [ATTR_LIST] = "a list of integers, such as [0, 1]"};
  const attr_spec *spec = op_attr_spec(call->op->kind, a->key);
  if (!spec) refuse_unknown_attr(call, a);
  if (!has_kind(a, spec->kind)) refuse(call, "%s must be %s", a->key, kinds[spec->kind]);
  if (spec->choices && !is_choice(spec->choices, a->string))
    refuse(call, "%s is \"%.100s\", but must be one of %s", a->key, a->string, spec->choices);
  if (spec->least == spec->most) return;
  double number = op_float(call->op, a->key);
  if (number >= spec->least && number <= spec->most) return;
  if (spec->most >= 1e9)
    refuse(call, "%s is %g, but must be finite and at least %g", a->key, number, spec->least);
  refuse(call, "%s is %g, but must be from %g to %s%g", a->key, number, spec->least,
         spec->most < 1 ? "just below " : "", spec->most);
}

static void check_attrs(const shape_call *call) {
  const op *o = call->op;
  if (o->kind == OP_OPAQUE) return;
  for (int i = 0; i < o->attr_count; i++) check_attr(call, &o->attrs[i]);
  for (const attr_spec *spec = op_info_of(o->kind)->attrs; spec && spec->key; spec++)
    if (spec->required && !op_attr(o, spec->key))
      refuse(call, "the attribute '%s' is missing; add {%s = ...}", spec->key, spec->key);
}

static void check_counts(const shape_call *call, int result_count) {
  const op_info *info = op_info_of(call->op->kind);
  int least = info->least_args, most = info->most_args, count = call->arg_count;
  if (most == ANY_COUNT && count < least)
    refuse(call, "it takes at least %d argument, but has %d", least, count);
  if (least == most && count != least)
    refuse(call, "it takes %d argument%s, but has %d", least, least == 1 ? "" : "s", count);
  if (most != ANY_COUNT && (count < least || count > most))
    refuse(call, "it takes %d %s %d arguments, but has %d", least, most > least + 1 ? "to" : "or", most,
           count);
  if (info->results != ANY_COUNT && result_count != info->results)
    refuse(call, "it has %d result%s, but %d %s named before the '='", info->results,
           info->results == 1 ? "" : "s", result_count, result_count == 1 ? "is" : "are");
  if ((info->traits & TRAIT_TYPED) && result_count && !call->given)
    refuse(call, "its result type must be given, as in ': f32[2, 3]'");
}

/* An own_part is a copy that nothing else has seen: a sharded optimizer updates it, and then gathers it. */
static void check_written(const shape_call *call, int v) {
  if ((call->op->traits & TRAIT_UPDATES) && value_op(call->m, v)->kind == OP_OWN_PART) return;
  if (!call->m->dialect->persists(call->m, v))
    refuse(call, "it writes %%%s in place, which must be a param or a state", call->m->values[v].name);
}

static const type *as_f32(module *m, const type *t) {
  if (t->dtype != DTYPE_BF16) return t;
  type wide = *t;
  wide.dtype = DTYPE_F32;
  return module_type(m, &wide);
}

/* `types` has room for the arguments and then the results. */
static void widen_mixed_types(module *m, shape_call *call, int result_count, const type **types) {
  int count = call->arg_count + (call->given ? result_count : 0);
  unsigned used = 0;
  for (int i = 0; i < count; i++) {
    types[i] = i < call->arg_count ? operand(call, i) : call->given[i - call->arg_count];
    used |= 1U << types[i]->dtype;
  }
  if (!(used >> DTYPE_BF16 & 1) || !(used >> DTYPE_F32 & 1)) return;
  for (int i = 0; i < count; i++) types[i] = as_f32(m, types[i]);
  call->widened = types;
  if (call->given) call->given = types + call->arg_count;
}

static const type *settle_type(module *m, const shape_call *call, const type *const *stated, int i) {
  const type *given = stated && call->given ? call->given[i] : NULL;
  bool inferred = !(op_info_of(call->op->kind)->traits & TRAIT_TYPED);
  const type *t = inferred || !given ? &call->results[i] : given;
  if (type_bytes(t) < 0)
    refuse(call, "%s is too large: a tensor may hold at most 2^48 bytes", describe_type(m->store, t));
  if (given && !type_equal(given, t))
    refuse(call, "the result is %s, but %s is given", describe_type(m->store, t),
           describe_type(m->store, stated[i]));
  return module_type(m, given && call->widened ? stated[i] : t);
}

int build_op(module *m, const op_draft *draft) {
  const op *o = &draft->header;
  shape_call call = {
      .m = m, .op = o, .args = draft->args, .arg_count = draft->arg_count, .given = draft->types};
  const op_info *info = op_info_of(o->kind);
  bool accumulates =
      (o->traits & TRAIT_ACCUMULATES) && !draft->result_count && call.arg_count > info->most_args;
  if (accumulates) {
    int state = draft->args[--call.arg_count];
    check_written(&call, state);
    call.given = &m->values[state].type;
  }
  check_counts(&call, accumulates ? 1 : draft->result_count);
  check_attrs(&call);
  for (int i = 0; (o->traits & TRAIT_UPDATES) && i < call.arg_count; i += i ? 1 : 4)
    check_written(&call, draft->args[i]);
  const type *const *stated = call.given, *widened[MOST_MIXED_OPERANDS];
  if (op_rounds(o->kind)) widen_mixed_types(m, &call, info->results, widened);
  if (info->infer) info->infer(&call);
  if (accumulates) settle_type(m, &call, stated, 0);
  module_add_op(m, o, draft->args, draft->arg_count);
  int first = m->value_count;
  for (int i = 0; i < draft->result_count; i++)
    module_add_result(m, draft->names[i], settle_type(m, &call, stated, i));
  return draft->result_count ? first : NO_VALUE;
}

int build_value(module *m, op header, const int *args, int arg_count, const char *name, const type *given) {
  return build_op(m, &(op_draft){header, args, arg_count, &name, name != NULL, given ? &given : NULL});
}
