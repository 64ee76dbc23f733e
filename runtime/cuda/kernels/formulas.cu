#include "runtime/cuda/kernels/formulas.h"
#include "runtime/cuda/kernels/threads.cuh"

KERNEL(formula_kernel, formula_settings) {
  FOR_EACH_THREAD (i, s.count) floats(b, 1)[i] = formula_apply(s.function, s.exponent, floats(b, 0)[i]);
}

KERNEL(compare_kernel, compare_settings) {
  FOR_EACH_THREAD (i, s.operands.count) {
    offsets at = walk_to(s.operands, i);
    unsigned outcome = s.kind == ELEMENT_F32 ? OUTCOME_OF(floats(b, 0)[at.first], floats(b, 1)[at.second])
                                             : OUTCOME_OF(load_integer(b.data[0], s.kind, at.first),
                                                          load_integer(b.data[1], s.kind, at.second));
    store_integer(b.data[2], ELEMENT_BOOL, i, outcome & s.outcomes);
  }
}

KERNEL(masked_fill_kernel, masked_fill_settings) {
  FOR_EACH_THREAD (i, s.operands.count) {
    offsets at = walk_to(s.operands, i);
    floats(b, 2)[i] = load_integer(b.data[1], ELEMENT_BOOL, at.second) ? s.filling : floats(b, 0)[at.first];
  }
}
