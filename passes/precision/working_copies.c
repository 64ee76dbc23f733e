#include "passes/precision/working_copies.h"

#include "ir/base/name_map.h"
#include "ir/build.h"
#include "ir/mesh_ops.h"
#include "passes/autodiff/promote.h"

static bool is_still_whole(__attribute__((unused)) const module *m, const op *o) {
  return op_info_of(o->kind)->decompose != NULL;
}

static bool rounds_a_weight(const module *m, const op *o) {
  if (o->kind != OP_LINEAR && o->kind != OP_LINEAR_GRAD && o->kind != OP_MATMUL) return false;
  bool is_bf16 = arg_type(m, o, 0)->dtype == DTYPE_BF16 || result_type(m, o, 0)->dtype == DTYPE_BF16;
  return is_bf16 && value_op(m, op_args(m, o)[1])->kind == OP_PARAM && arg_type(m, o, 1)->dtype == DTYPE_F32;
}

static bool has_any(const module *m, bool (*is_wanted)(const module *m, const op *o)) {
  for (int i = 0; i < m->op_count; i++)
    if (is_wanted(m, &m->ops[i])) return true;
  return false;
}

static module *spell_out(arena *store, arena *scratch, const module *m) {
  module *out = module_derive(store, m);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if (is_still_whole(m, o))
      copy_decomposed(scratch, out, m, o, map);
    else
      module_copy_op(out, m, o, map);
  }
  return out;
}

static int add_copy(module *out, const op *user, int weight, const char *name) {
  type rounded = *value_type(out, weight);
  rounded.dtype = DTYPE_BF16;
  op state = op_like(OP_STATE, user);
  declare_like(out->store, &state, value_op(out, weight));
  int copy = build_value(out, state, NULL, 0, name, &rounded);
  build_value(out, op_like(OP_ROUND_ONCE, user), VALUES(weight, copy), NULL, NULL);
  return copy;
}

static module *use_copies(arena *store, arena *scratch, const module *m) {
  module *out = module_derive(store, m);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  name_map copies = {.arena = scratch};
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    int copy = NO_VALUE;
    if (rounds_a_weight(m, o)) {
      int weight = op_args(m, o)[1];
      const char *name = arena_format(store, "%s@rounded%d", m->values[weight].name, o->stage);
      if ((copy = name_map_get(&copies, name)) < 0)
        copy = name_map_add(&copies, name, add_copy(out, o, map[weight], name));
    }
    int added = module_copy_op(out, m, o, map);
    if (copy != NO_VALUE) out->args[out->ops[added].first_arg + 1] = copy;
  }
  return out;
}

static bool is_cheap_to_remake(const module *m, const op *o) {
  bool is_cheap =
      o->kind == OP_SWIGLU || o->kind == OP_GELU || o->kind == OP_RMS_NORM || o->kind == OP_LAYER_NORM;
  return is_cheap && o->role == ROLE_FORWARD && result_type(m, o, 0)->dtype == DTYPE_BF16;
}

static module *remake_cheap_values(arena *store, arena *scratch, const module *m) {
  module *out = module_derive(store, m);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE),
      *wanted_on = arena_ints(scratch, (size_t)m->value_count, NO_OP - 1);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++)
    for (int k = 0; o->role == ROLE_BACKWARD && k < o->arg_count; k++) wanted_on[op_args(m, o)[k]] = o->stage;
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    for (int k = 0; o->role == ROLE_BACKWARD && k < o->arg_count; k++) {
      int v = op_args(m, o)[k];
      op maker = *value_op(m, v);
      if (!is_cheap_to_remake(m, &maker) || maker.stage != o->stage ||
          wanted_on[op_args(m, &maker)[0]] != o->stage || value_op(out, map[v])->role == ROLE_BACKWARD)
        continue;
      maker.role = ROLE_BACKWARD;
      module_copy_op(out, m, &maker, map);
      out->values[map[v]].name = arena_format(store, "%s@remade", m->values[v].name);
    }
    module_copy_op(out, m, o, map);
  }
  return out;
}

module *add_working_copies(arena *store, module *m) {
  arena *scratch = arena_new(store);
  if (has_any(m, is_still_whole)) m = module_replace(m, spell_out(store, scratch, m));
  if (has_any(m, rounds_a_weight)) m = module_replace(m, use_copies(store, scratch, m));
  if (has_any(m, is_cheap_to_remake)) m = module_replace(m, remake_cheap_values(store, scratch, m));
  arena_free(scratch);
  return m;
}
