/* Functions of the C library, element by element. Programs apply them to few elements. */
#include <math.h>

#include "runtime/cpu/kernels.h"

typedef struct function_settings {
  pieces elements;
  float (*function)(float);
} function_settings;

static void function_item(const work *w, int64_t item) {
  const function_settings *s = w->settings;
  for (int64_t i = piece_start(s->elements, item), end = piece_end(s->elements, item); i < end; i++)
    floats(w, 1)[i] = s->function(floats(w, 0)[i]);
}

kernel cpu_function(cpu_device *d, const module *m, const op *o) {
  function_settings s = {pieces_of(type_count(result_type(m, o, 0)), 1), o->kind == OP_LOG ? logf : sqrtf};
  return cpu_item_kernel(d, function_item, piece_count(s.elements), &s, sizeof s);
}
