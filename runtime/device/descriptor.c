#include "runtime/device/descriptor.h"

#include <string.h>

#include "ir/ops/geometry.h"
#include "runtime/device/scalars.h"

static const type *operand_of(const module *m, const op *o, int i) {
  return i < o->arg_count ? arg_type(m, o, i) : result_type(m, o, 0);
}

bool is_portable(const module *m, const op *o) {
  portable_kind shape = op_info_of(o->kind)->kernel;
  for (int i = 0; shape && i <= o->arg_count; i++) {
    dtype element = operand_of(m, o, i)->dtype;
    if (!is_computed_real(element) && (shape == PORTABLE_FORMULA || element > DTYPE_I64)) return false;
  }
  return shape != NOT_PORTABLE;
}

static double setting_of(const op *o, const attr_spec *spec) {
  if (spec->kind != ATTR_STRING)
    return spec->kind == ATTR_FLOAT ? op_float(o, spec->key) : (double)op_int(o, spec->key);
  int number = 0;
  for (const char *at = spec->choices; at; at = strchr(at, '|'), number++) {
    char choice[32] = "";
    at += *at == '|';
    memcpy(choice, at, strcspn(at, "|"));
    if (op_string_is(o, spec->key, choice)) break;
  }
  return number;
}

static int64_t stride_in(const type *x, const type *whole, int axis) {
  int own = axis - (whole->rank - x->rank);
  return own < 0 || x->dims[own] == 1 ? 0 : type_extent(x, own + 1, x->rank);
}

static void describe_elements(descriptor *d, const module *m, const op *o) {
  const type *y = result_type(m, o, 0);
  d->rank = 1;
  d->dims[0] = 1;
  d->lengths[0] = y->rank ? y->dims[y->rank - 1] : 1;
  for (int axis = 0; axis < y->rank; axis++) {
    if (y->dims[axis] == 1) continue;
    bool merges = true;
    for (int k = 0; k < o->arg_count; k++)
      merges &= d->strides[k][d->rank - 1] == stride_in(arg_type(m, o, k), y, axis) * y->dims[axis];
    if (!merges && d->dims[d->rank - 1] != 1) d->dims[d->rank++] = 1;
    d->dims[d->rank - 1] *= y->dims[axis];
    for (int k = 0; k < o->arg_count; k++) d->strides[k][d->rank - 1] = stride_in(arg_type(m, o, k), y, axis);
  }
}

static void describe_lines(descriptor *d, const module *m, const op *o) {
  const type *y = result_type(m, o, 0);
  int axis = op_axis(o, y);
  d->stride = type_extent(y, axis + 1, y->rank);
  d->items = type_extent(y, 0, axis) * d->stride;
  for (int k = 0; k <= o->arg_count; k++) d->lengths[k] = operand_of(m, o, k)->dims[axis];
}

descriptor describe_kernel(const module *m, const op *o) {
  const op_info *info = op_info_of(o->kind);
  descriptor d = {.kind = o->kind,
                  .shape = info->kernel,
                  .result = o->arg_count,
                  .items = type_count(result_type(m, o, 0))};
  for (int k = 0; k <= o->arg_count; k++) d.elements[k] = operand_of(m, o, k)->dtype;
  for (int i = 0; info->attrs && info->attrs[i].key && i < MOST_SETTINGS; i++)
    d.settings[i] = setting_of(o, &info->attrs[i]);
  if (d.shape == PORTABLE_BY_ELEMENT) describe_elements(&d, m, o);
  if (d.shape >= PORTABLE_BY_LINE) describe_lines(&d, m, o);
  return d;
}
