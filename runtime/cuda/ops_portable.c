#include "runtime/cuda/kernels/portable.h"
#include "runtime/cuda/ops.h"

void build_portable(op_builder *b) {
  descriptor d = describe_kernel(b->m, b->o);
  if (d.shape == PORTABLE_BY_INDEX) {
    place_check s = {d.elements[1], add_index_check(b, 1, "index", "places", d.lengths[0]),
                     d.items * d.lengths[1], d.lengths[0]};
    ADD_KERNEL(b, check_places_kernel, thread_each(s.count), s);
  }
  if (d.shape == PORTABLE_FORMULA)
    ADD_KERNEL(b, formula_kernel, pack_each(d.items), d);
  else
    ADD_KERNEL(b, portable_kernel, thread_each(d.items), d);
}
