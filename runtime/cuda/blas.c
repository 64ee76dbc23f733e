/* cuBLAS is column-major, where the same memory holds the transposes: so it gets b times a. */
#include "runtime/cuda/blas.h"

#include <cublasLt.h>
#include <string.h>

struct blas_product {
  product_form form;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, c;
  cublasLtMatmulAlgo_t algorithm;
  bool has_algorithm;
  blas_product *next;
};

static void need_blas(const cuda_device *d, cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(d->base.arena->context, PS_ERROR_RUN, "cuBLAS failed to start: %s", cublasLtGetStatusString(status));
}

static void close_blas(void *handle) { cublasLtDestroy(handle); }
static void free_operation(void *operation) { cublasLtMatmulDescDestroy(operation); }
static void free_layout(void *layout) { cublasLtMatrixLayoutDestroy(layout); }
static void free_preference(void *preference) { cublasLtMatmulPreferenceDestroy(preference); }

void open_blas(cuda_device *d) {
  cublasLtHandle_t handle;
  need_blas(d, cublasLtCreate(&handle));
  arena_defer(d->base.arena, close_blas, d->blas = handle);
}

const char *blas_version(cuda_device *d) {
  int major = 0, minor = 0, patch = 0;
  need_blas(d, cublasLtGetProperty(MAJOR_VERSION, &major));
  need_blas(d, cublasLtGetProperty(MINOR_VERSION, &minor));
  need_blas(d, cublasLtGetProperty(PATCH_LEVEL, &patch));
  return arena_format(d->base.arena, "%d.%d.%d", major, minor, patch);
}

static cublasLtMatrixLayout_t describe_matrices(cuda_device *d, dtype element, int64_t rows, int64_t columns,
                                                bool transposed, int64_t pitch, int32_t count, int64_t step) {
  cublasLtMatrixLayout_t layout;
  int64_t width = transposed ? rows : columns, height = transposed ? columns : rows;
  need_blas(d, cublasLtMatrixLayoutCreate(&layout, element == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F,
                                          (uint64_t)width, (uint64_t)height, pitch));
  arena_defer(d->base.arena, free_layout, layout);
  need_blas(
      d, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count));
  if (count > 1)
    need_blas(d, cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step,
                                                  sizeof step));
  return layout;
}

static void describe_operation(cuda_device *d, blas_product *p) {
  const product_form *f = &p->form;
  bool tf32 = d->tf32 && f->factors == DTYPE_F32;
  need_blas(d, cublasLtMatmulDescCreate(
                   &p->operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  arena_defer(d->base.arena, free_operation, p->operation);
  const int32_t settings[][2] = {
      {CUBLASLT_MATMUL_DESC_TRANSA, f->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N},
      {CUBLASLT_MATMUL_DESC_TRANSB, f->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N},
      {CUBLASLT_MATMUL_DESC_EPILOGUE, f->adds_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT}};
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
    need_blas(d, cublasLtMatmulDescSetAttribute(p->operation, (cublasLtMatmulDescAttributes_t)settings[i][0],
                                                &settings[i][1], sizeof(int32_t)));
  p->a = describe_matrices(d, f->factors, f->rows, f->inner, f->transpose_a, f->pitches[0], (int32_t)f->count,
                           f->a_step);
  p->b = describe_matrices(d, f->factors, f->inner, f->columns, f->transpose_b, f->pitches[1],
                           (int32_t)f->count, f->b_step);
  p->c = describe_matrices(d, f->result, f->rows, f->columns, false, f->pitches[2], (int32_t)f->count,
                           f->rows * f->columns);
}

/* A sum that is split keeps its parts in f32, and adds them in a pass of its own. */
static void choose_algorithm(cuda_device *d, blas_product *p) {
  cublasLtMatmulPreference_t wanted;
  need_blas(d, cublasLtMatmulPreferenceCreate(&wanted));
  arena_defer(d->base.arena, free_preference, wanted);
  uint64_t room = BLAS_WORKSPACE_BYTES;
  uint32_t alignment = (uint32_t)p->form.alignment, reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  need_blas(d, cublasLtMatmulPreferenceSetAttribute(wanted, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room,
                                                    sizeof room));
  need_blas(d, cublasLtMatmulPreferenceSetAttribute(wanted, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                    &reduction, sizeof reduction));
  for (cublasLtMatmulPreferenceAttributes_t key = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
       key <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; key++)
    need_blas(d, cublasLtMatmulPreferenceSetAttribute(wanted, key, &alignment, sizeof alignment));
  cublasLtMatmulHeuristicResult_t best = {0};
  int found = 0;
  cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(d->blas, p->operation, p->b, p->a, p->c, p->c, wanted, 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) need_blas(d, status);
  p->has_algorithm = status == CUBLAS_STATUS_SUCCESS && found > 0;
  p->algorithm = best.algo;
}

static bool is_same_form(const product_form *x, const product_form *y) {
  return x->rows == y->rows && x->inner == y->inner && x->columns == y->columns && x->count == y->count &&
         x->a_step == y->a_step && x->b_step == y->b_step && x->alignment == y->alignment &&
         memcmp(x->pitches, y->pitches, sizeof x->pitches) == 0 && x->factors == y->factors &&
         x->result == y->result && x->transpose_a == y->transpose_a && x->transpose_b == y->transpose_b &&
         x->adds_bias == y->adds_bias;
}

const blas_product *find_blas_product(cuda_device *d, product_form form) {
  blas_product *p = d->products;
  while (p && !is_same_form(&p->form, &form)) p = p->next;
  if (!p && form.count <= INT32_MAX) {
    p = arena_copy(d->base.arena, &(blas_product){.form = form, .next = d->products}, 1, sizeof *p);
    describe_operation(d, p);
    choose_algorithm(d, p);
    d->products = p;
  }
  return p && p->has_algorithm ? p : NULL;
}

const char *run_blas_product(const cuda_device *d, const blas_product *p, void *const *buffers,
                             bool accumulate) {
  const float one = 1, kept = accumulate ? 1 : 0;
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  if (p->form.adds_bias)
    status = cublasLtMatmulDescSetAttribute(p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &buffers[3],
                                            sizeof buffers[3]);
  if (status == CUBLAS_STATUS_SUCCESS)
    status = cublasLtMatmul(d->blas, p->operation, &one, buffers[1], p->b, buffers[0], p->a, &kept,
                            buffers[2], p->c, buffers[2], p->c, &p->algorithm, d->blas_workspace,
                            BLAS_WORKSPACE_BYTES, d->base.stream);
  return status == CUBLAS_STATUS_SUCCESS ? NULL : cublasLtGetStatusString(status);
}

/* Both factors and the bias can share them; the result follows. */
static int64_t factor_bytes(const product_form *f) {
  int64_t a = (f->count - 1) * f->a_step + (f->transpose_a ? f->inner : f->rows) * f->pitches[0],
          b = (f->count - 1) * f->b_step + (f->transpose_b ? f->columns : f->inner) * f->pitches[1];
  int64_t bytes = (a > b ? a : b) * dtype_size(f->factors) + f->columns * (int64_t)sizeof(float);
  return (bytes + BLAS_ALIGNMENT - 1) / BLAS_ALIGNMENT * BLAS_ALIGNMENT;
}

int64_t blas_warming_bytes(const cuda_device *d) {
  int64_t most = 0;
  for (const blas_product *p = d->products; p; p = p->next) {
    int64_t bytes = factor_bytes(&p->form) +
                    p->form.count * p->form.rows * p->form.pitches[2] * dtype_size(p->form.result);
    if (bytes > most) most = bytes;
  }
  return most;
}

void warm_up_blas(cuda_device *d, char *room) {
  for (const blas_product *p = d->products; p; p = p->next)
    for (int adds = 0; p->has_algorithm && adds < 2; adds++) {
      const char *problem =
          run_blas_product(d, p, (void *[]){room, room, room + factor_bytes(&p->form), room}, adds);
      if (problem) fail(d->base.arena->context, PS_ERROR_RUN, "cuBLAS failed to start: %s", problem);
    }
}
