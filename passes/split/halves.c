/* backward_b holds the messages, and the chain that carries the gradient from layer to layer; backward_w
 * holds what only the weights' gradients need. */
#include <string.h>

#include "ir/paddle/dialect.h"
#include "passes/split/split.h"

enum {
  USED = 1,
  URGENT = 2,      /* backward_b needs the value, or another gradient op or stage does */
  OVERWRITTEN = 4, /* by a later op of backward_b */
};

static bool works_in_place(const module *m, const op *o) { return is_paddle(m) && paddle_works_in_place(o); }

static bool is_urgent(const module *m, const op *o, const char *marks) {
  if (o->traits & TRAIT_KEEPS) return false;
  if ((o->traits & TRAIT_RECEIVES) || (!o->result_count && !op_accumulates(o))) return true;
  if (is_paddle(m) && paddle_details(o)->hides_message) return true;
  for (int k = 0; k < o->result_count; k++)
    if (marks[o->first_result + k] & URGENT) return true;
  for (int k = 0; k < o->arg_count; k++) {
    int v = op_args(m, o)[k];
    if (v != NO_VALUE && (marks[v] & (k == 0 && works_in_place(m, o) ? URGENT | OVERWRITTEN : OVERWRITTEN)))
      return true;
  }
  return false;
}

/* The result that can wait, where the op is a product's gradient whose other result cannot; or -1. */
static int find_patient_result(const module *m, const op *o, const char *marks) {
  bool divides = is_paddle(m) ? strcmp(o->name, "pd_op.matmul_grad") == 0 : op_is_divisible(o);
  if (!divides || o->result_count != 2) return -1;
  for (int k = 0; k < o->arg_count; k++)
    if (op_args(m, o)[k] != NO_VALUE && (marks[op_args(m, o)[k]] & OVERWRITTEN)) return -1;
  return marks[o->first_result + 1] == USED ? 1 : marks[o->first_result] == USED ? 0 : -1;
}

static void mark_arguments(const module *m, const part *parts, int i, char *marks) {
  const op *o = &m->ops[i];
  bool in_b = parts[i].type == JOB_BACKWARD_B || parts[i].type == JOB_SEND_BACKWARD,
       in_backward = in_b || parts[i].type == JOB_BACKWARD_W;
  for (int k = 0; k < o->arg_count; k++) {
    int v = op_args(m, o)[k];
    if (v == NO_VALUE) continue;
    bool chain = in_backward && (((o->traits & TRAIT_GRADIENT) && !op_accumulates(o)) ||
                                 parts[m->values[v].op].stage != parts[i].stage);
    marks[v] |=
        USED | (in_b || chain ? URGENT : 0) | (in_b && k == 0 && works_in_place(m, o) ? OVERWRITTEN : 0);
  }
}

/* Appends the op with one of its two results unwanted. */
static void add_half(module *out, const module *m, const op *o, int dropped, int *map) {
  if (!is_paddle(m)) {
    op half = op_with(out, *o, attr_int("only", 1 - dropped));
    half.first_result += 1 - dropped;
    half.result_count = 1;
    module_copy_op(out, m, &half, map);
    return;
  }
  int v = o->first_result + dropped, other_half = map[v];
  module_copy_op(out, m, o, map);
  value *unwanted = &out->values[map[v]];
  unwanted->name = arena_format(out->store, "%s_unwanted", unwanted->name);
  unwanted->type = is_paddle_json(m) ? &paddle_json_null_type : &paddle_text_null_type;
  map[v] = other_half;
}

const module *halve_backward(arena *store, arena *a, const module *m, part **parts) {
  part *before = *parts, *after = arena_alloc(a, 2 * (size_t)m->op_count, sizeof *after);
  char *marks = arena_alloc(a, (size_t)m->value_count, 1);
  int *patient = arena_ints(a, (size_t)m->op_count, -1),
      *map = arena_ints(a, (size_t)m->value_count, NO_VALUE);
  for (int i = m->op_count - 1; i >= 0; i--) {
    if (before[i].type == JOB_BACKWARD_B && !is_urgent(m, &m->ops[i], marks)) before[i].type = JOB_BACKWARD_W;
    if (before[i].type == JOB_BACKWARD_B) patient[i] = find_patient_result(m, &m->ops[i], marks);
    mark_arguments(m, before, i, marks);
  }
  module *out = module_derive(store, m);
  for (int i = 0; i < m->op_count; i++) {
    after[out->op_count] = before[i];
    if (patient[i] < 0) {
      module_copy_op(out, m, &m->ops[i], map);
      continue;
    }
    add_half(out, m, &m->ops[i], patient[i], map);
    after[out->op_count] = (part){.stage = before[i].stage, .type = JOB_BACKWARD_W, .repeats = true};
    add_half(out, m, &m->ops[i], 1 - patient[i], map);
  }
  *parts = after;
  return out;
}
