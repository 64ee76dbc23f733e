#include "ir/ops/geometry.h"
#include "runtime/cuda/kernels/sums.h"
#include "runtime/cuda/ops.h"

/* Slicing goes by shapes alone, never by the GPU's size, so that the order of a sum is the same everywhere.
 */
enum { WANTED_BLOCKS = 1024, LEAST_TERMS_PER_THREAD = 8, MAX_SLICES = 256 };

static int64_t ceiling_of(int64_t count, int64_t part) { return (count + part - 1) / part; }

/* Argument 0, summed over the axes that broadcasting `kept` to it would add. */
static sum_settings sum_down_to(const op_builder *b, const type *kept) {
  const type *x = operand_type(b, 0);
  sum_settings sum = {
      .from = x->dtype, .to = output_type(b)->dtype, .sums = WALK_START, .terms = WALK_START, .divisor = 1};
  for (int axis = 0; axis < x->rank; axis++) {
    int own = axis - (x->rank - kept->rank);
    bool reduced = own < 0 || kept->dims[own] == 1;
    walk_add_axis(reduced ? &sum.terms : &sum.sums, x->dims[axis], type_extent(x, axis + 1, x->rank), 0);
  }
  return sum;
}

static void cut_into_slices(sum_settings *sum, int64_t blocks, int sharing_threads) {
  int64_t slices = sum->terms.count / ((int64_t)sharing_threads * LEAST_TERMS_PER_THREAD);
  if (slices > WANTED_BLOCKS / blocks) slices = WANTED_BLOCKS / blocks;
  sum->slices = slices < 1 ? 1 : slices > MAX_SLICES ? MAX_SLICES : slices;
  sum->slice_length = ceiling_of(sum->terms.count, sum->slices);
}

static void place_operands(const op_builder *b, cuda_launch *launch) {
  launch->operands[1] = b->o->arg_count + b->o->result_count - 1;
  launch->operands[2] = 1;
}

static bool sums_whole_columns(const sum_settings *sum) {
  return is_computed_real(sum->from) && is_computed_real(sum->to) && sum->sums.rank == 1 &&
         sum->terms.rank == 1 && sum->sums.strides[0][0] == 1 && sum->sums.count % PACK == 0;
}

static void add_sum(op_builder *b, sum_settings sum) {
  if (sum.sums.count == 0) return;
  int last = sum.terms.rank - 1;
  if (sums_whole_columns(&sum)) {
    int64_t groups = ceiling_of(sum.sums.count, (int64_t)WARP * PACK);
    cut_into_slices(&sum, groups, BLOCK / WARP);
    place_operands(b, ADD_KERNEL(b, sum_columns_kernel, ((grid){groups * sum.slices, BLOCK}), sum));
  } else if (sum.terms.strides[0][last] == 1 && (sum.terms.dims[last] >= WARP || sum.sums.count < WARP)) {
    grid shape = block_each(sum.sums.count, sum.terms.count);
    cut_into_slices(&sum, shape.blocks, shape.threads);
    shape.blocks *= sum.slices;
    place_operands(b, ADD_KERNEL(b, sum_along_kernel, shape, sum));
  } else {
    grid shape = block_each(ceiling_of(sum.sums.count, WARP), sum.terms.count * WARP);
    cut_into_slices(&sum, shape.blocks, shape.threads / WARP);
    shape.blocks *= sum.slices;
    place_operands(b, ADD_KERNEL(b, sum_across_kernel, shape, sum));
  }
  if (sum.slices == 1) return;
  reserve_workspace(b, sum.totals_offset + sum.slices * sum.sums.count * (int64_t)sizeof(double));
  cuda_launch *last_step = ADD_KERNEL(b, sum_slices_kernel, thread_each(sum.sums.count), sum);
  last_step->bytes = (double)((sum.slices + 1) * sum.sums.count) * sizeof(double);
  place_operands(b, last_step);
}

void build_sum(op_builder *b) {
  type kept = reduced_shape(b->o, operand_type(b, 0));
  sum_settings sum = sum_down_to(b, &kept);
  if (b->o->kind == OP_MEAN) sum.divisor = (double)sum.terms.count;
  add_sum(b, sum);
}

void build_sum_to(op_builder *b) { add_sum(b, sum_down_to(b, output_type(b))); }

void build_square_sum(op_builder *b) {
  sum_settings sum = sum_down_to(b, &(type){0});
  sum.term = TERM_SQUARE;
  add_sum(b, sum);
}

void add_normalized_sum(op_builder *b, int64_t moments_bytes) {
  sum_settings sum = sum_down_to(b, output_type(b));
  sum.term = TERM_NORMALIZED;
  sum.totals_offset = moments_bytes;
  add_sum(b, sum);
}
