/* The copies run the same kernels on the same values, so they give the same bits. */
#include "passes/autodiff/remake.h"

#include "ir/mesh_ops.h"
#include "passes/autodiff/recompute.h"

/* Of a chain of ops that are made again. Its values may all be live at once. */
enum { LONGEST_CHAIN = 12, NOT_KEPT = NO_STAGE - 1 };

typedef struct remaker {
  const module *m;
  module *out;
  int *kept_on; /* for each value: the stage whose backward pass uses it, or NOT_KEPT */
  int *chain;   /* for each value: how many ops in a row make it again; 0 if none does */
  int *map;
} remaker;

static bool gathers_for_products(const op *o) {
  return o->kind == OP_REDISTRIBUTE && op_line(o).axis == AXIS_TP && redistributed_from(o) >= 0 &&
         redistributed_to(o) == SPREAD_FANNED;
}

/* A rank keeps its own part of the sequence, and not all of it. */
static void choose_gathers(const remaker *r) {
  for (const op *o = r->m->ops; o < r->m->ops + r->m->op_count; o++) {
    if (o->role != ROLE_FORWARD || !gathers_for_products(o) || r->kept_on[o->first_result] != o->stage)
      continue;
    r->chain[o->first_result] = 1;
    r->kept_on[op_args(r->m, o)[0]] = o->stage;
  }
}

static bool is_weight(const module *m, int v) {
  const op *o = value_op(m, v);
  return o->kind == OP_PARAM ||
         ((o->traits & TRAIT_MOVES) && o->arg_count == 1 && value_op(m, op_args(m, o)[0])->kind == OP_PARAM);
}

/* Not a product with a weight, a message, or a pass over far more than it gives. Of products that leaves
 * the scores of an attention that is spelled out. */
static bool is_cheap(const module *m, const op *o) {
  if (o->role != ROLE_FORWARD || o->kind == OP_OPAQUE || !o->arg_count || o->result_count != 1) return false;
  if (o->kind == OP_REDISTRIBUTE) return redistributed_from(o) == SPREAD_WHOLE;
  bool is_product = op_info_of(o->kind)->flops != NULL;
  int64_t size = type_count(result_type(m, o, 0));
  for (int k = 0; k < o->arg_count; k++) {
    int64_t read = type_count(arg_type(m, o, k));
    if (is_weight(m, op_args(m, o)[k]) ? is_product : is_product ? read >= size : read > 4 * size)
      return false;
  }
  return !is_product || o->kind == OP_MATMUL;
}

/* What follows cheaply from values that the backward pass has anyway. */
static void choose_cheap_values(const remaker *r) {
  for (const op *o = r->m->ops; o < r->m->ops + r->m->op_count; o++) {
    if (!is_cheap(r->m, o)) continue;
    int longest = 0;
    for (int k = 0; k < o->arg_count; k++) {
      int v = op_args(r->m, o)[k];
      const op *maker = value_op(r->m, v);
      int chain = maker->stage == o->stage ? r->chain[v] : 0;
      if (!chain && r->kept_on[v] != o->stage && !(maker->traits & TRAIT_MADE_AT_USE)) chain = LONGEST_CHAIN;
      if (chain > longest) longest = chain;
    }
    if (longest < LONGEST_CHAIN) r->chain[o->first_result] = longest + 1;
  }
}

static void remake_arguments(const remaker *r, const op *user) {
  for (int k = 0; k < user->arg_count; k++) {
    int v = op_args(r->m, user)[k];
    const op *maker = value_op(r->m, v);
    if (!r->chain[v] || maker->stage != user->stage) continue;
    r->chain[v] = 0;
    remake_arguments(r, maker);
    copy_into_backward(r->out, r->m, maker, r->map, "anew");
  }
}

module *remake_values(arena *store, module *m, const ps_layout *layout) {
  bool regathers = layout->sequence_parallel && layout->tp > 1;
  if (!regathers && !layout->selective_recompute) return m;
  arena *scratch = arena_new(store);
  size_t count = (size_t)m->value_count;
  remaker r = {m, module_derive(store, m), arena_ints(scratch, count, NOT_KEPT),
               arena_ints(scratch, count, 0), arena_ints(scratch, count, NO_VALUE)};
  for (const op *o = m->ops; o < m->ops + m->op_count; o++)
    for (int k = 0; o->role == ROLE_BACKWARD && k < o->arg_count; k++) r.kept_on[op_args(m, o)[k]] = o->stage;
  if (regathers) choose_gathers(&r);
  if (layout->selective_recompute) choose_cheap_values(&r);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if (o->role == ROLE_BACKWARD) remake_arguments(&r, o);
    module_copy_op(r.out, m, o, r.map);
  }
  arena_free(scratch);
  return module_replace(m, r.out);
}
