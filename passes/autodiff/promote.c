/* Mixed element types follow PyTorch's promotion. The casts are made here, so kernels see one type; and
 * ops that other ops can spell are spelled out. */
#include "passes/autodiff/promote.h"

#include "ir/ops/decomposition.h"

static int cast_to(module *out, const op *user, int v, dtype element, const char *name) {
  op cast = op_like(OP_CAST, user);
  op_set_attr(out->store, &cast, attr_string("to", dtype_name(element)));
  return build_value(out, cast, VALUES(v), name, NULL);
}

static bool needs_casts(const module *m, const op *o) {
  for (int k = 0; (o->traits & TRAIT_PROMOTES) && k < o->arg_count; k++)
    if (arg_type(m, o, k)->dtype != result_type(m, o, 0)->dtype) return true;
  return false;
}

bool needs_promotion(const module *m) {
  for (int i = 0; i < m->op_count; i++)
    if (needs_casts(m, &m->ops[i]) || is_spelled_early(op_info_of(m->ops[i].kind))) return true;
  return false;
}

static void copy_with_casts(arena *scratch, module *out, const module *m, const op *o, int *map) {
  const value *result = &m->values[o->first_result];
  int *args = arena_ints(scratch, (size_t)o->arg_count, NO_VALUE);
  for (int k = 0; k < o->arg_count; k++) {
    args[k] = map[op_args(m, o)[k]];
    if (arg_type(m, o, k)->dtype == result->type->dtype) continue;
    const char *name = arena_format(out->store, "%s@arg%d", result->name, k);
    args[k] = cast_to(out, o, args[k], result->type->dtype, name);
  }
  map[o->first_result] = build_value(out, *o, args, o->arg_count, result->name, result->type);
}

void copy_decomposed(arena *scratch, module *out, const module *m, const op *o, int *map) {
  int *args = arena_ints(scratch, (size_t)o->arg_count, NO_VALUE);
  const char **names = arena_alloc(scratch, o->result_count, sizeof *names);
  for (int k = 0; k < o->arg_count; k++) args[k] = map[op_args(m, o)[k]];
  for (int k = 0; k < o->result_count; k++) names[k] = m->values[o->first_result + k].name;
  decompose_op(out, o, args, names, &map[o->first_result]);
}

module *promote(arena *store, const module *m) {
  module *out = module_derive(store, m);
  arena *scratch = arena_new(store);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  for (int i = 0; i < m->op_count; i++) {
    if (is_spelled_early(op_info_of(m->ops[i].kind)))
      copy_decomposed(scratch, out, m, &m->ops[i], map);
    else if (needs_casts(m, &m->ops[i]))
      copy_with_casts(scratch, out, m, &m->ops[i], map);
    else
      module_copy_op(out, m, &m->ops[i], map);
  }
  arena_free(scratch);
  return out;
}
