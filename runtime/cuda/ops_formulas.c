#include "runtime/cuda/kernels/formulas.h"
#include "runtime/cuda/ops.h"
#include "runtime/device/formula_of_op.h"

void build_formula(op_builder *b) {
  formula_settings s = {formula_of(b->o), (float)op_float(b->o, "exponent"), type_count(output_type(b))};
  ADD_KERNEL(b, formula_kernel, thread_each(s.count), s);
}

static walk both_operands(const op_builder *b) {
  return broadcast_walk(operand_type(b, 0), operand_type(b, 1), output_type(b));
}

void build_compare(op_builder *b) {
  compare_settings s = {element_of(operand_type(b, 0)), outcomes_of(b->o), both_operands(b)};
  ADD_KERNEL(b, compare_kernel, thread_each(s.operands.count), s);
}

void build_masked_fill(op_builder *b) {
  masked_fill_settings s = {(float)op_float(b->o, "value"), both_operands(b)};
  ADD_KERNEL(b, masked_fill_kernel, thread_each(s.operands.count), s);
}
