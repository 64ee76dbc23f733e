#include "passes/autodiff/loss_terms.h"

#include <stdlib.h>
#include <string.h>

#include "ir/build.h"
#include "passes/autodiff/gradient_flow.h"

int loss_term_named(const char *name, const char *prefix) {
  size_t length = strlen(prefix);
  return strncmp(name, prefix, length) == 0 ? (int)strtol(name + length, NULL, 10) : -1;
}

bool is_summed_term(const op *minimize, int term) {
  const attr *summed = op_attr(minimize, "summed");
  for (int i = 0; summed && i < summed->count; i++)
    if (summed->items[i].integer == term) return true;
  return false;
}

static bool counts_labels(const module *m, int v) {
  const op *maker = value_op(m, v);
  return maker->kind == OP_CROSS_ENTROPY && v == maker->first_result + 1;
}

/* For each value, a term whose count needs it, or -1. */
static int *find_counted(arena *a, const module *m, const op *minimize) {
  int *term = arena_ints(a, (size_t)m->value_count, -1);
  for (int k = 0; k < loss_term_count(minimize); k++) term[op_args(m, minimize)[2 * k + 1]] = k;
  for (int v = m->value_count - 1; v >= 0; v--) {
    if (term[v] < 0) continue;
    const op *o = value_op(m, v);
    if (o->kind == OP_PARAM || op_draws(o))
      fail_at(a->context, op_location(m, minimize),
              "minimize: the count %%%s depends on %s, but with several terms a count may depend only on "
              "inputs; give what it needs as an input",
              m->values[op_args(m, minimize)[2 * term[v] + 1]].name, describe_op(a, m, o));
    for (int i = counts_labels(m, v); i < o->arg_count; i++) term[op_args(m, o)[i]] = term[v];
  }
  return term;
}

static const op *find_several_terms(const module *m) {
  const op *minimize = find_minimize(m);
  return minimize && loss_term_count(minimize) > 1 ? minimize : NULL;
}

void check_loss_terms(arena *a, const module *m) {
  const op *minimize = find_several_terms(m);
  if (minimize) find_counted(a, m, minimize);
}

static int add_cast(module *m, const op *like, int v, dtype to, const char *name) {
  op cast = op_like(OP_CAST, like);
  op_set_attr(m->store, &cast, attr_string("to", dtype_name(to)));
  return build_value(m, cast, VALUES(v), name, NULL);
}

static int add_number(module *m, const op *like, int64_t number, dtype element, const char *name) {
  op constant = op_like(OP_CONSTANT, like);
  op_set_attr(m->store, &constant, attr_int("value", number));
  return build_value(m, constant, NULL, 0, name, &(type){.dtype = element});
}

static void add_output(module *m, const op *like, int v, const char *prefix, int term) {
  int named = add_cast(m, like, v, value_type(m, v)->dtype, arena_format(m->store, "%s%d", prefix, term));
  build_value(m, op_like(OP_OUTPUT, like), VALUES(named), NULL, NULL);
}

/* The count of a cross_entropy, without its logits. */
static int count_labels(module *m, const op *loss, int labels, const value *count) {
  const char *name = count->name;
  int ignored = add_number(m, loss, op_int(loss, "ignore_index"), DTYPE_I64,
                           arena_format(m->store, "%s@ignored", name));
  int wide = add_cast(m, loss, labels, DTYPE_I64, arena_format(m->store, "%s@labels", name));
  op compare = op_like(OP_COMPARE, loss);
  op_set_attr(m->store, &compare, attr_string("relation", "ne"));
  int used = build_value(m, compare, VALUES(wide, ignored), arena_format(m->store, "%s@used", name), NULL);
  int ones = add_cast(m, loss, used, count->type->dtype, arena_format(m->store, "%s@ones", name));
  return build_value(m, op_like(OP_SUM, loss), VALUES(ones), name, NULL);
}

module *counting_program(arena *store, const module *m) {
  const op *minimize = find_several_terms(m);
  if (!minimize) return NULL;
  module *out = module_derive(store, m);
  const int *term = find_counted(store, m, minimize);
  int *map = arena_ints(store, (size_t)m->value_count, NO_VALUE);
  for (int v = 0; v < m->value_count; v++) {
    const op *o = value_op(m, v);
    if (term[v] < 0 || map[v] != NO_VALUE) continue;
    if (counts_labels(m, v))
      map[v] = count_labels(out, o, map[op_args(m, o)[1]], &m->values[v]);
    else
      module_copy_op(out, m, o, map);
  }
  for (int k = 0; k < loss_term_count(minimize); k++)
    add_output(out, minimize, map[op_args(m, minimize)[2 * k + 1]], COUNT_PREFIX, k);
  for (int i = 0; i < out->op_count; i++) out->ops[i].stage = NO_STAGE;
  return out;
}

static void output_terms(module *out, const module *m, const op *minimize, const int *map) {
  const int *args = op_args(m, minimize);
  for (int k = 0, i = 0; i < minimize->arg_count; k++, i += 2) {
    add_output(out, minimize, map[args[i]], TOTAL_PREFIX, k);
    int count = minimize->arg_count > 1 ? map[args[i + 1]] : add_number(out, minimize, 1, DTYPE_F32, "@one");
    add_output(out, minimize, count, COUNT_PREFIX, k);
  }
}

module *evaluation_program(arena *store, const module *m) {
  module *out = module_derive(store, m);
  int *map = arena_ints(store, (size_t)m->value_count, NO_VALUE);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    op header = o->kind == OP_DROPOUT ? op_like(OP_STOP_GRADIENT, o) : *o;
    if (op_draws(&header)) header = op_with(out, header, attr_int("dropout", 0));
    header.first_arg = o->first_arg;
    header.arg_count = o->arg_count;
    header.first_result = o->first_result;
    header.result_count = o->result_count;
    if (o->kind == OP_MINIMIZE)
      output_terms(out, m, o, map);
    else
      module_copy_op(out, m, &header, map);
  }
  for (int i = 0; i < out->op_count; i++) out->ops[i].role = ROLE_UNSET;
  return out;
}
