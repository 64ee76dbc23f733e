/* The portable kernels, on the CPU's threads. */
#include "runtime/device/portable.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/cpu/kernels.h"

typedef struct portable_settings {
  descriptor op;
  pieces items;
  const char *places; /* the name of the argument that holds them, for PORTABLE_BY_INDEX */
} portable_settings;

static void portable_item(const work *w, int64_t item) {
  const portable_settings *s = w->settings;
  run_portable(&s->op, w->data, piece_start(s->items, item), piece_end(s->items, item));
}

static void formula_item(const work *w, int64_t item) {
  const portable_settings *s = w->settings;
  reals first = reals_at(w, 0, 0), last = reals_at(w, s->op.result - 1, 0), y = reals_at(w, s->op.result, 0);
  for (int64_t i = piece_start(s->items, item), end = piece_end(s->items, item); i < end; i++)
    set_real(y, i, formula_of(s->op.kind, (float)s->op.settings[0], real_at(first, i), real_at(last, i)));
}

static bool run(const void *settings, const kernel_call *call) {
  const portable_settings *s = settings;
  for (int64_t i = 0; s->places && i < s->op.items * s->op.lengths[1]; i++) {
    int64_t place = load_integer(call->data[1], s->op.elements[1], i);
    if (place >= 0 && place < s->op.lengths[0]) continue;
    snprintf(call->device->failure, sizeof call->device->failure,
             "%s: %%%s holds the index %" PRId64 ", which is out of range: the places are 0 to %" PRId64,
             op_info_of(s->op.kind)->name, s->places, place, s->op.lengths[0] - 1);
    return false;
  }
  cpu_for_each(call, s, s->op.shape == PORTABLE_FORMULA ? formula_item : portable_item,
               piece_count(s->items));
  return true;
}

kernel cpu_portable(cpu_device *d, const module *m, const op *o) {
  portable_settings s = {.op = describe_kernel(m, o)};
  s.items =
      pieces_of(s.op.items, s.op.shape < PORTABLE_BY_LINE ? 1 : larger(s.op.lengths[0], s.op.lengths[1]));
  if (s.op.shape == PORTABLE_BY_INDEX) s.places = m->values[op_args(m, o)[1]].name;
  return cpu_kernel(d, run, &s, sizeof s);
}
