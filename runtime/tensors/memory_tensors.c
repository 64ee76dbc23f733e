#include "runtime/tensors/memory_tensors.h"

_Static_assert((int)PS_BOOL == DTYPE_BOOL && (int)PS_F64 == DTYPE_F64, "the two lists of types are one");

static bool is_complete(const ps_named_tensor *t) {
  return t->name && (unsigned)t->dtype <= PS_F64 && t->rank >= 0 && t->rank <= MAX_RANK &&
         (t->shape || !t->rank);
}

tensor_set *memory_tensors_open(arena *a, const char *name, const ps_named_tensor *tensors, size_t count) {
  tensor_set *set = tensor_set_new(a, name);
  for (size_t i = 0; i < count; i++) {
    if (!tensors || !is_complete(&tensors[i]))
      fail(a->context, PS_ERROR_USAGE, "%s: tensor %zu needs a name, a type, and a shape of at most %d axes",
           name, i, MAX_RANK);
    stored_tensor t = {tensors[i].name, .encoding = encoding_of((dtype)tensors[i].dtype)};
    int64_t bytes = stored_set_shape(&t, tensors[i].shape, tensors[i].rank);
    if (bytes < 0 || (bytes && !tensors[i].data))
      fail(a->context, PS_ERROR_USAGE, "%s: %s has no data, or an impossible shape", name, t.name);
    byte_source held = {set->name, -1, bytes ? tensors[i].data : "", bytes};
    t.source = arena_copy(a, &held, 1, sizeof held);
    tensor_set_add(set, &t);
  }
  return set;
}

ps_named_tensor memory_tensor_of(const char *name, const type *t, const void *data) {
  return (ps_named_tensor){name, (ps_dtype)t->dtype, t->rank, t->dims, data};
}
