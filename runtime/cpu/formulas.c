/* Element-wise kernels that imported models need, outside their hot layers: plain loops over libm. */
#include <math.h>

#include "runtime/cpu/kernels.h"
#include "runtime/cpu/scalars.h"
#include "runtime/cpu/walk.h"
#include "runtime/device/formula_of_op.h"

typedef struct formula_settings {
  pieces elements;
  formula formula;
  float exponent;
} formula_settings;

static void formula_item(const work *w, int64_t item) {
  const formula_settings s = *(const formula_settings *)w->settings;
  for (int64_t i = piece_start(s.elements, item), end = piece_end(s.elements, item); i < end; i++)
    floats(w, 1)[i] = formula_apply(s.formula, s.exponent, floats(w, 0)[i]);
}

kernel cpu_formula(cpu_device *d, const module *m, const op *o) {
  formula_settings s = {pieces_of(type_count(result_type(m, o, 0)), 1), formula_of(o),
                        (float)op_float(o, "exponent")};
  return cpu_item_kernel(d, formula_item, piece_count(s.elements), &s, sizeof s);
}

typedef struct mask_settings {
  pieces elements;
  walk walk;
  dtype element;
  unsigned outcomes; /* of compare; 0 for masked_fill */
  float filling;
} mask_settings;

static void write_element(const work *w, const mask_settings *s, int64_t i, int64_t first, int64_t second) {
  if (!s->outcomes) {
    floats(w, 2)[i] = load_integer(w->data[1], DTYPE_BOOL, second) ? s->filling : floats(w, 0)[first];
    return;
  }
  unsigned outcome = s->element == DTYPE_F32 ? OUTCOME_OF(floats(w, 0)[first], floats(w, 1)[second])
                                             : OUTCOME_OF(load_integer(w->data[0], s->element, first),
                                                          load_integer(w->data[1], s->element, second));
  store_integer(w->data[2], DTYPE_BOOL, i, outcome & s->outcomes);
}

static void mask_item(const work *w, int64_t item) {
  const mask_settings s = *(const mask_settings *)w->settings;
  walk_axis inner = walk_innermost(&s.walk);
  for (int64_t at = piece_start(s.elements, item), end = piece_end(s.elements, item); at < end;) {
    walk_run run = walk_run_at(&s.walk, at, end);
    for (int64_t i = 0; i < run.length; i++, at++)
      write_element(w, &s, at, run.offsets[0] + i * inner.strides[0], run.offsets[1] + i * inner.strides[1]);
  }
}

kernel cpu_mask(cpu_device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0), *y = result_type(m, o, 0);
  mask_settings s = {pieces_of(type_count(y), 1), walk_broadcasting(d->base.arena, y, x, arg_type(m, o, 1)),
                     x->dtype, o->kind == OP_COMPARE ? outcomes_of(o) : 0, (float)op_float(o, "value")};
  return cpu_item_kernel(d, mask_item, piece_count(s.elements), &s, sizeof s);
}
