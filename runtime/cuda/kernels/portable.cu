#include "runtime/cuda/kernels/portable.h"
#include "runtime/cuda/kernels/threads.cuh"
#include "runtime/device/portable.h"

KERNEL(formula_kernel, descriptor) {
  FOR_EACH_THREAD (i, s.items) run_formula(&s, b.data, i, i + 1);
}

KERNEL(portable_kernel, descriptor) {
  FOR_EACH_THREAD (i, s.items) run_portable(&s, b.data, i, i + 1);
}

KERNEL(check_places_kernel, place_check) {
  FOR_EACH_THREAD (i, s.count) check_index(b, s.check, load_integer(b.data[1], s.held, i), s.limit);
}
