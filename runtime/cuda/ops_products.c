/* Matrix products, by cuBLAS. */
#include "ir/ops/geometry.h"
#include "runtime/cuda/kernels/elementwise.h"
#include "runtime/cuda/ops.h"

/* Buffer 2 is buffer 0 times buffer 1. All are row-major stacks; `stack` moves through the first two. */
typedef struct product {
  int64_t rows, inner, columns;
  bool transpose_a, transpose_b;
  walk stack;
} product;

/* cuBLAS is column-major, where the same memory holds the transposes: so it gets b times a. */
static cublasStatus_t multiply(const cuda_device *d, const product *p, const float *a, const float *b,
                               float *c, float beta) {
  const float one = 1;
  cublasOperation_t turn_a = p->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
  cublasOperation_t turn_b = p->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
  int64_t a_width = p->transpose_a ? p->rows : p->inner, b_width = p->transpose_b ? p->inner : p->columns;
  int last = p->stack.rank - 1;
  if (p->stack.dims[last] == 1)
    return cublasSgemm_64(d->blas, turn_b, turn_a, p->columns, p->rows, p->inner, &one, b, b_width, a,
                          a_width, &beta, c, p->columns);
  return cublasSgemmStridedBatched_64(
      d->blas, turn_b, turn_a, p->columns, p->rows, p->inner, &one, b, b_width, p->stack.strides[1][last], a,
      a_width, p->stack.strides[0][last], &beta, c, p->columns, p->rows * p->columns, p->stack.dims[last]);
}

/* One call covers the stack's innermost axis. */
static const char *issue_product(const cuda_device *d, const cuda_launch *launch, kernel_buffers *buffers) {
  const product *p = launch->settings;
  const walk *stack = &p->stack;
  for (int64_t first = 0; first < stack->count; first += stack->dims[stack->rank - 1]) {
    const float *a = buffers->data[0], *b = buffers->data[1];
    int64_t rest = first;
    for (int axis = stack->rank - 1; axis >= 0; rest /= stack->dims[axis--]) {
      a += rest % stack->dims[axis] * stack->strides[0][axis];
      b += rest % stack->dims[axis] * stack->strides[1][axis];
    }
    float *c = (float *)buffers->data[2] + first * p->rows * p->columns;
    cublasStatus_t status = multiply(d, p, a, b, c, buffers->accumulate ? 1 : 0);
    if (status != CUBLAS_STATUS_SUCCESS) return cublasGetStatusString(status);
  }
  return NULL;
}

/* Of the op's first two arguments, into its output. */
static void add_product(op_builder *b, product p) {
  if (p.inner == 0 || type_count(output_type(b)) == 0) {
    add_fill(b, 0);
    return;
  }
  cuda_launch *launch = add_launch(b, &p, sizeof p);
  launch->issue = issue_product;
  launch->operands[2] = b->o->arg_count + b->o->result_count - 1;
}

static int64_t rows_of(const type *t) { return type_extent(t, 0, t->rank - 1); }

void build_linear(op_builder *b) {
  const type *w = operand_type(b, 1), *y = output_type(b);
  add_product(b, (product){rows_of(y), w->dims[1], w->dims[0], .transpose_b = true, .stack = WALK_START});
  if (b->o->arg_count < 3) return;
  binary_settings add = {BINARY_ADD, ELEMENT_F32, broadcast_walk(y, operand_type(b, 2), y)};
  cuda_launch *bias = ADD_KERNEL(b, binary_kernel, thread_each(add.operands.count), add);
  bias->operands[0] = bias->operands[2] = 3;
  bias->operands[1] = 2;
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
