#include "passes/paddle/lower.h"

#include <string.h>

typedef struct refusal {
  const char *cause, *first;
  int count;
} refusal;

static const lowering_rule *find_rule(const op *o) {
  static const lowering_rule *const tables[] = {paddle_math_rules, paddle_tensor_rules, paddle_layer_rules,
                                                paddle_training_rules};
  if (strncmp(o->name, "pd_op.", strlen("pd_op.")) != 0 &&
      strncmp(o->name, "builtin.", strlen("builtin.")) != 0)
    return NULL;
  const char *name = paddle_short_name(o);
  size_t length = strlen(name) - paddle_works_in_place(o);
  for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
    for (const lowering_rule *rule = tables[i]; rule->name; rule++)
      if (strncmp(rule->name, name, length) == 0 && !rule->name[length]) return rule;
  return NULL;
}

static void note_refusal(const lowering *l, refusals *refused, const char *reason) {
  arena *a = refused->causes.arena;
  const char *cause = reason ? arena_format(a, "%s, where %s", l->op->name, reason) : l->op->name;
  int count = (int)refused->causes.count, index = name_map_add(&refused->causes, cause, count);
  if (index == count) {
    refused->items = arena_grow(a, refused->items, (size_t)count, sizeof *refused->items);
    refused->items[count] =
        (refusal){cause, arena_format(a, "line %d of %s", l->op->line, l->m->source->name), 0};
  }
  refused->items[index].count++;
}

void report_refusals(const refusals *refused) {
  if (!refused->causes.count) return;
  writer list = {.arena = refused->causes.arena};
  for (const refusal *r = refused->items; r < refused->items + refused->causes.count; r++) {
    /* A diagnostic holds a few thousand characters, and the names matter most. */
    write_format(&list, "\n  %s (%d", r->cause, r->count);
    write_format(&list, refused->causes.count > 32 ? ")" : ", first on %s)", r->first);
  }
  fail(list.arena->context, PS_ERROR_INPUT,
       "pipesplit can split and prove this plan, but cannot run these ops:%s", writer_text(&list));
}

/* Gradient ops that work in place reuse a buffer that nothing reads again, and optimizers see to their own.
 */
static void apply(lowering *l, const lowering_rule *rule) {
  rule->lower(l, rule->variant);
  if (!paddle_works_in_place(l->op) || (l->op->traits & (TRAIT_GRADIENT | TRAIT_OPTIMIZER)) ||
      !is_wanted(l, 0))
    return;
  lowered *target = lowered_operand(l, 0), **result = &l->map[l->op->first_result];
  if (target->storage)
    overwrite(l, target, as_tensor(l, *result));
  else
    *target = **result;
  if (!target->storage || type_same_shape(target->type, (*result)->type)) *result = target;
}

/* Returns why the rule failed, or NULL. */
static const char *try_rule(lowering *l, const lowering_rule *rule) {
  ps_context *context = l->scratch->context;
  trap t;
  if (QUIET_TRAP(context, &t)) apply(l, rule);
  ps_status status = trap_close(&t);
  if (status == PS_OK) return NULL;
  const char *said = strstr(context->error, "error: ");
  const char *reason = arena_format(l->scratch, "%s", said ? said + strlen("error: ") : context->error);
  if (status != PS_ERROR_INPUT) fail(context, status, "%s", reason);
  return arena_string(l->scratch, reason, strcspn(reason, "\n"));
}

/* Zeros stand in for the results of an op that cannot run, so that the ops after it are judged too. */
static void stand_in(lowering *l, bool failed) {
  static const double zero = 0;
  for (int i = 0; i < l->op->result_count; i++) {
    const type *t = result_type(l->m, l->op, i);
    bool dense = failed && type_bytes(t) >= 0;
    give_record(l, i,
                (lowered){t, NO_VALUE, .numbers = &zero, .number_count = dense, .lost = failed && !dense});
  }
}

void lower_paddle_op(lowering *l, refusals *refused) {
  const lowering_rule *rule = find_rule(l->op);
  bool lost = false;
  for (int i = 0; i < l->op->arg_count; i++) lost |= has_operand(l, i) && lowered_operand(l, i)->lost;
  stand_in(l, false);
  const char *reason = rule && !lost ? try_rule(l, rule) : NULL;
  if (!rule || reason) note_refusal(l, refused, reason);
  if (!rule || reason || lost) stand_in(l, true);
}

/* Gradient merge's sums start at zero; the older text does not say that they persist. */
lowered *lower_paddle_external(lowering *l, const char *name) {
  const type *t = result_type(l->m, l->op, 0);
  bool is_sum = strstr(name, "@GRAD") != NULL;
  lowered *x = give_record(l, 0, (lowered){.type = t, .value = NO_VALUE, .starts_at_zero = is_sum});
  if (is_sum || l->m->dialect->persists(l->m, l->op->first_result))
    x->storage = name;
  else if (type_bytes(t) >= 0)
    x->value = emit_input(l, name, t);
  return x;
}

/* The backward pass starts from ones like the loss; but a user who names a loss means that one. */
int paddle_loss_evidence(const module *m, const op *o) {
  if (!o->arg_count || op_args(m, o)[0] == NO_VALUE) return 0;
  if (type_count(arg_type(m, o, 0)) != 1 || arg_type(m, o, 0)->dtype != DTYPE_F32) return 0;
  if (strcmp(o->name, "pd_op.full_like") == 0) return 2;
  if (!(o->traits & TRAIT_KEEPS) && strcmp(o->name, "pd_op.fetch") != 0) return 0;
  const char *name = m->dialect->shared_name(m, o);
  return !name || strncmp(name, "var_", strlen("var_")) == 0 ? 0 : strstr(name, "loss") ? 3 : 1;
}
