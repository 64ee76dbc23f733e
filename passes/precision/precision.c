/* Products and trained embeddings give bf16, and so does what is computed from bf16 on the way to another
 * product. That leaves in f32: what comes from inputs and parameters alone, such as angles and masks; sums
 * along an axis; the scores that a choice is made by; the loss; and the outputs. */
#include "passes/precision/precision.h"

#include "ir/build.h"
#include "ir/plan/plan.h"
#include "passes/autodiff/gradient_flow.h"

enum { FEEDS_PRODUCT = 1, DECIDES = 2, IS_OUTPUT = 4 };

typedef struct mixer {
  arena *scratch;
  const module *m;
  module *out;
  bool lowers, trains;
  unsigned char *uses; /* of each value */
  int *map;
} mixer;

static bool is_product(const op *o) { return op_info_of(o->kind)->flops != NULL; }

static bool is_narrow_weight(const module *m, const op *o) {
  dtype element = o->kind == OP_PARAM ? result_type(m, o, 0)->dtype : DTYPE_OTHER;
  return (element == DTYPE_BF16 || element == DTYPE_F16) && op_bool(o, "trainable");
}

bool needs_mixed_precision(const module *m, const ps_layout *layout) {
  for (int i = 0; i < m->op_count; i++)
    if (is_narrow_weight(m, &m->ops[i])) return layout_is_bf16(layout) || find_minimize(m);
  return layout_is_bf16(layout);
}

static void find_uses(const mixer *x) {
  for (int i = x->m->op_count - 1; i >= 0; i--) {
    const op *o = &x->m->ops[i];
    unsigned use = is_product(o) ? FEEDS_PRODUCT : o->kind == OP_OUTPUT ? IS_OUTPUT : 0;
    if (o->kind == OP_ROUTE || o->kind == OP_TOP_PLACES) use |= DECIDES;
    for (int k = 0; k < o->result_count; k++) use |= x->uses[o->first_result + k] & FEEDS_PRODUCT;
    for (int k = 0; k < o->arg_count; k++) x->uses[op_args(x->m, o)[k]] |= (unsigned char)use;
  }
}

static dtype present_type(const mixer *x, const op *o, int k) {
  return value_type(x->out, x->map[op_args(x->m, o)[k]])->dtype;
}

static bool takes_bf16(const mixer *x, const op *o) {
  for (int k = 0; k < o->arg_count; k++)
    if (present_type(x, o, k) == DTYPE_BF16) return true;
  return false;
}

static bool adds_up(const op *o) {
  return o->kind == OP_SUM || o->kind == OP_MEAN || o->kind == OP_CUMSUM || o->kind == OP_SCATTER_ADD ||
         o->kind == OP_CROSS_ENTROPY || o->kind == OP_CLASS_TERMS;
}

/* A table that is not trained may hold whole numbers, or angles. */
static bool looks_up_weights(const mixer *x, const op *o) {
  const op *table =
      o->kind == OP_EMBEDDING || o->kind == OP_OWN_ROWS ? value_op(x->m, op_args(x->m, o)[0]) : NULL;
  return table && table->kind == OP_PARAM && op_bool(table, "trainable");
}

static dtype choose_type(const mixer *x, const op *o, int v) {
  dtype declared = value_type(x->m, v)->dtype;
  if (x->trains && is_narrow_weight(x->m, o)) return DTYPE_F32;
  if ((declared != DTYPE_F32 && declared != DTYPE_BF16) || (x->uses[v] & IS_OUTPUT)) return declared;
  if (o->traits & TRAIT_MOVES) return takes_bf16(x, o) ? DTYPE_BF16 : DTYPE_F32;
  if (!op_rounds(o->kind)) return declared;
  if (adds_up(o)) return DTYPE_F32;
  if (!x->lowers || (x->uses[v] & DECIDES)) return declared;
  bool is_activation = (x->uses[v] & FEEDS_PRODUCT) && (takes_bf16(x, o) || looks_up_weights(x, o));
  return is_product(o) || is_activation ? DTYPE_BF16 : declared;
}

/* `result` is the type chosen for the op's first result. */
static int argument_for(const mixer *x, const op *o, int k, dtype result) {
  int v = x->map[op_args(x->m, o)[k]];
  dtype wanted = o->traits & TRAIT_MOVES ? result : arg_type(x->m, o, k)->dtype;
  bool takes_either = !o->result_count && o->kind != OP_OPAQUE;
  takes_either |= o->kind == OP_CAST || (op_rounds(o->kind) && wanted != DTYPE_F16);
  if (takes_either || wanted == present_type(x, o, k)) return v;
  op cast = op_with(x->out, op_like(OP_CAST, o), attr_string("to", dtype_name(wanted)));
  const char *name = arena_format(x->out->store, "%s@as%d", x->out->values[v].name, x->out->value_count);
  return build_value(x->out, cast, VALUES(v), name, NULL);
}

static void copy_mixed(const mixer *x, const op *o) {
  int *args = arena_ints(x->scratch, (size_t)o->arg_count, NO_VALUE);
  const char **names = arena_alloc(x->scratch, o->result_count, sizeof *names);
  const type **types = arena_alloc(x->scratch, o->result_count, sizeof *types);
  for (int k = 0; k < o->result_count; k++) {
    type chosen = *result_type(x->m, o, k);
    chosen.dtype = choose_type(x, o, o->first_result + k);
    types[k] = module_type(x->out, &chosen);
    names[k] = x->m->values[o->first_result + k].name;
  }
  for (int k = 0; k < o->arg_count; k++)
    args[k] = argument_for(x, o, k, o->result_count ? types[0]->dtype : DTYPE_OTHER);
  int first = build_op(
      x->out, &(op_draft){*o, args, o->arg_count, names, o->result_count, o->result_count ? types : NULL});
  for (int k = 0; k < o->result_count; k++) x->map[o->first_result + k] = first + k;
}

module *mix_precision(arena *store, const module *m, const ps_layout *layout) {
  arena *scratch = arena_new(store);
  mixer x = {scratch,
             m,
             module_derive(store, m),
             layout_is_bf16(layout),
             find_minimize(m) != NULL,
             arena_alloc(scratch, (size_t)m->value_count, 1),
             arena_ints(scratch, (size_t)m->value_count, NO_VALUE)};
  find_uses(&x);
  for (int i = 0; i < m->op_count; i++) copy_mixed(&x, &m->ops[i]);
  arena_free(scratch);
  return x.out;
}
