#include "passes/autodiff/gradient_flow.h"

const op *find_minimize(const module *m) {
  const op *found = NULL;
  for (const op *o = m->ops; o && o < m->ops + m->op_count; o++) {
    if (o->kind != OP_MINIMIZE) continue;
    if (found)
      fail_at(
          module_context(m), op_location(m, o),
          "a program has one minimize, and line %d has it already; give it a total and a count for each term",
          found->line);
    found = o;
  }
  return found;
}

static void mark_dependents_of_parameters(const module *m, bool *depends) {
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    bool any = o->kind == OP_PARAM && op_bool(o, "trainable");
    for (int k = 0; k < o->arg_count && o->kind != OP_STOP_GRADIENT; k++) any |= depends[op_args(m, o)[k]];
    int results = o->kind == OP_CROSS_ENTROPY ? 1 : o->result_count; /* its count is a constant */
    for (int k = 0; k < results; k++)
      depends[o->first_result + k] = any && dtype_is_float(result_type(m, o, k)->dtype);
  }
}

bool *find_gradient_flow(arena *a, const module *m) {
  bool *flows = arena_alloc(a, (size_t)m->value_count, sizeof *flows);
  const op *minimize = find_minimize(m);
  if (!minimize) return flows;
  bool *depends = arena_alloc(a, (size_t)m->value_count, sizeof *depends);
  mark_dependents_of_parameters(m, depends);
  const int *terms = op_args(m, minimize);
  for (int i = 0; i < minimize->arg_count; i += 2) flows[terms[i]] = depends[terms[i]];
  for (int i = m->op_count - 1; i >= 0; i--) {
    const op *o = &m->ops[i];
    bool reached = false;
    for (int k = 0; k < o->result_count; k++) reached |= flows[o->first_result + k];
    for (int k = 0; reached && k < o->arg_count; k++) flows[op_args(m, o)[k]] = depends[op_args(m, o)[k]];
  }
  return flows;
}
