/* Matrix products. */
#include "ir/ops/geometry.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/kernels/movement.h"
#include "runtime/cuda/ops.h"

/* Buffer 2 is buffer 0 times buffer 1. All are row-major stacks; `stack` moves through the first two. */
typedef struct product {
  int64_t rows, inner, columns;
  bool transpose_a, transpose_b;
  walk stack;
} product;

typedef struct stacked_product {
  const blas_product *innermost;
  product_form form;
  walk stack;
} stacked_product;

/* One call covers the stack's innermost axis. */
static const char *issue_product(const cuda_device *d, const cuda_launch *launch, kernel_buffers *buffers) {
  const stacked_product *p = launch->settings;
  const walk *stack = &p->stack;
  const char *problem = NULL;
  for (int64_t first = 0; !problem && first < stack->count; first += p->form.count) {
    char *a = buffers->data[0], *b = buffers->data[1];
    int64_t rest = first, size = dtype_size(p->form.factors);
    for (int axis = stack->rank - 1; axis >= 0; rest /= stack->dims[axis--]) {
      a += rest % stack->dims[axis] * stack->strides[0][axis] * size;
      b += rest % stack->dims[axis] * stack->strides[1][axis] * size;
    }
    char *c = (char *)buffers->data[2] + first * p->form.rows * p->form.columns * dtype_size(p->form.result);
    problem = run_blas_product(d, p->innermost, (void *[]){a, b, c, buffers->data[3]}, buffers->accumulate);
  }
  return problem;
}

static int64_t stored_width(const product *p, int buffer) {
  if (buffer == 0) return p->transpose_a ? p->rows : p->inner;
  return buffer == 1 && p->transpose_b ? p->inner : p->columns;
}

/* cuBLAS's fast kernels need rows that start on 16 bytes, which logits for 50257 tokens do not. Where the
 * product is large in every way, copying such a matrix costs less. */
static void align_rows(const op_builder *b, const product *p, product_form *f) {
  enum { WORTH_COPYING = 128 };
  if (f->factors != DTYPE_BF16 || p->stack.count > 1 || p->rows < WORTH_COPYING || p->inner < WORTH_COPYING ||
      p->columns < WORTH_COPYING)
    return;
  for (int i = 0; i < (op_accumulates(b->o) ? 2 : 3); i++)
    f->pitches[i] = (f->pitches[i] + PACK - 1) / PACK * PACK;
}

static product_form form_of(const op_builder *b, const product *p) {
  int last = p->stack.rank - 1;
  product_form f = {p->rows,
                    p->inner,
                    p->columns,
                    p->stack.dims[last],
                    p->stack.strides[0][last],
                    p->stack.strides[1][last],
                    16,
                    {stored_width(p, 0), stored_width(p, 1), stored_width(p, 2)},
                    find_halves(b->m, b->o) ? DTYPE_BF16 : DTYPE_F32,
                    output_type(b)->dtype,
                    p->transpose_a,
                    p->transpose_b,
                    b->o->kind == OP_LINEAR && b->o->arg_count == 3};
  bool are_aligned = (p->rows * p->inner | p->inner * p->columns | p->rows * p->columns) % PACK == 0;
  if (p->stack.count > 1 && !are_aligned) f.alignment = dtype_size(f.factors);
  align_rows(b, p, &f);
  return f;
}

static void add_bias(op_builder *b) {
  const type *y = output_type(b);
  cuda_launch *bias =
      add_binary(b, (binary_settings){BINARY_ADD, y->dtype, broadcast_walk(y, operand_type(b, 2), y)});
  bias->operands[0] = bias->operands[2] = 3;
  bias->operands[1] = 2;
  bias->bytes = 2 * operand_bytes(b, 3);
}

static int64_t take_room(op_builder *b, int64_t bytes, int64_t *used) {
  int64_t place = *used;
  reserve_workspace(b, *used += (bytes + BLAS_ALIGNMENT - 1) / BLAS_ALIGNMENT * BLAS_ALIGNMENT);
  return place;
}

/* Copies an argument to `place` in the workspace, where its rows are `pitch` apart; or the result from there.
 */
static void add_respacing(op_builder *b, int operand, int64_t width, int64_t pitch, int64_t place,
                          dtype element) {
  bool is_result = operand >= b->o->arg_count;
  respace_settings s = {type_count(operand_type(b, operand)) / width, width, is_result ? pitch : width,
                        is_result ? width : pitch};
  cuda_launch *launch = ADD_KERNEL(b, respace_kernel, block_each(s.rows, width / 2), s);
  launch->operands[is_result] = operand;
  launch->bytes = operand_bytes(b, operand) + (double)(s.rows * width * dtype_size(element));
  place_in_workspace(launch, !is_result, place, element);
}

/* An argument of another type than cuBLAS takes is converted in the workspace. Returns its place there, or
 * -1. */
static int64_t convert_for_blas(op_builder *b, int operand, dtype wanted, int64_t *used) {
  if (operand_type(b, operand)->dtype == wanted) return -1;
  int64_t bytes = type_count(operand_type(b, operand)) * dtype_size(wanted),
          place = take_room(b, bytes, used);
  cuda_launch *conversion = add_conversion(b, operand);
  conversion->bytes = operand_bytes(b, operand) + (double)bytes;
  place_in_workspace(conversion, 1, place, wanted);
  return place;
}

/* Returns whether that has added any bias too. */
static bool add_blas_product(op_builder *b, const product *p) {
  stacked_product s = {.form = form_of(b, p), .stack = p->stack};
  if (!(s.innermost = find_blas_product(b->device, s.form))) s.form.adds_bias = false;
  if (!(s.innermost = find_blas_product(b->device, s.form)))
    fail_at(b->arena->context, op_location(b->m, b->o), "cuBLAS has no algorithm for %s",
            describe_op(b->arena, b->m, b->o));
  int64_t used = 0, places[] = {-1, -1, -1, -1};
  for (int i = 0; i < 3; i++) {
    int64_t width = stored_width(p, i), pitch = s.form.pitches[i];
    const type *t = i < 2 ? operand_type(b, i) : output_type(b);
    if (pitch != width)
      places[i] =
          take_room(b, type_count(t) / width * pitch * dtype_size(i < 2 ? s.form.factors : t->dtype), &used);
    if (i < 2 && pitch != width) add_respacing(b, i, width, pitch, places[i], s.form.factors);
    if (i < 2 && pitch == width) places[i] = convert_for_blas(b, i, s.form.factors, &used);
  }
  if (s.form.adds_bias) places[3] = convert_for_blas(b, 2, s.form.result, &used);
  cuda_launch *launch = add_launch(b, "cuBLAS", &s, sizeof s);
  launch->bytes_to_add_to = (double)type_bytes(output_type(b));
  launch->bytes =
      (double)(type_count(operand_type(b, 0)) + type_count(operand_type(b, 1))) * dtype_size(s.form.factors) +
      launch->bytes_to_add_to;
  launch->flops = 2.0 * (double)type_count(output_type(b)) * (double)p->inner;
  launch->issue = issue_product;
  launch->operands[2] = b->o->arg_count + b->o->result_count - 1;
  launch->operands[3] = 2;
  for (int i = 0; i < 4; i++)
    if (places[i] >= 0) place_in_workspace(launch, i, places[i], DTYPE_F32);
  if (places[2] >= 0)
    add_respacing(b, b->o->arg_count, p->columns, s.form.pitches[2], places[2], s.form.result);
  return s.form.adds_bias;
}

/* Of the op's first two arguments, into its output. */
static void add_product(op_builder *b, product p) {
  bool is_empty = p.inner == 0 || type_count(output_type(b)) == 0;
  if (is_empty) add_fill(b, 0);
  bool has_added = !is_empty && add_blas_product(b, &p);
  if (b->o->kind == OP_LINEAR && b->o->arg_count == 3 && !has_added) add_bias(b);
}

static int64_t rows_of(const type *t) { return type_extent(t, 0, t->rank - 1); }

void build_linear(op_builder *b) {
  const type *w = operand_type(b, 1), *y = output_type(b);
  add_product(b, (product){rows_of(y), w->dims[1], w->dims[0], .transpose_b = true, .stack = WALK_START});
}

void build_linear_grad(op_builder *b) {
  const type *w = operand_type(b, 1);
  add_product(b, (product){rows_of(output_type(b)), w->dims[0], w->dims[1], .stack = WALK_START});
}

void build_linear_grad_weight(op_builder *b) {
  const type *dw = output_type(b);
  add_product(b, (product){dw->dims[0], rows_of(operand_type(b, 0)), dw->dims[1], .transpose_a = true,
                           .stack = WALK_START});
}

void build_matmul(op_builder *b) {
  matmul_geometry g = matmul_geometry_of(b->o, operand_type(b, 0), operand_type(b, 1));
  product p = {g.rows, g.inner, g.columns, g.transpose_a, g.transpose_b, WALK_START};
  type stack;
  g.a.rank -= 2;
  g.b.rank -= 2;
  type_broadcast(&g.a, &g.b, &stack);
  if (type_count(&g.b) == 1 && !g.transpose_a) {
    p.rows *= type_count(&stack); /* one tall product is faster than many */
  } else {
    for (int axis = 0; axis < stack.rank; axis++)
      walk_add_axis(&p.stack, stack.dims[axis], broadcast_stride(&g.a, &stack, axis) * g.rows * g.inner,
                    broadcast_stride(&g.b, &stack, axis) * g.inner * g.columns);
  }
  add_product(b, p);
}
