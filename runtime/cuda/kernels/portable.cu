#include "runtime/cuda/kernels/portable.h"
#include "runtime/cuda/kernels/threads.cuh"
#include "runtime/device/portable.h"

KERNEL(formula_kernel, descriptor) {
  FOR_EACH_PACK(i, s.items) {
    pack x = load_pack(floats(b, s.result - 1) + i, s.items - i),
         first = s.result > 1 ? load_pack(floats(b, 0) + i, s.items - i) : x;
    FOR_PACK(j) x.at[j] = formula_of(s.kind, (float)s.settings[0], first.at[j], x.at[j]);
    store_pack(floats(b, s.result) + i, x, s.items - i);
  }
}

KERNEL(portable_kernel, descriptor) {
  FOR_EACH_THREAD (i, s.items) run_portable(&s, b.data, i, i + 1);
}

KERNEL(check_places_kernel, place_check) {
  FOR_EACH_THREAD (i, s.count) check_index(b, s.check, load_integer(b.data[1], s.held, i), s.limit);
}
