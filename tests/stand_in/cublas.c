/* The part of cuBLAS that pipesplit calls: column-major products, written from their definition. */
#pragma GCC visibility push(default)
#include <cublas_v2.h>
#pragma GCC visibility pop

#include <stdlib.h>

#include "tests/stand_in/memory.h"

struct cublasContext {
  cudaStream_t stream;
  bool has_workspace, tf32;
};

const char *cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value was passed"
                                               : "an error of the stand-in";
}

cublasStatus_t cublasGetProperty(libraryPropertyType property, int *value) {
  *value = property == MAJOR_VERSION ? CUBLAS_VER_MAJOR : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = zeroed(sizeof **handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  wait_for_all_streams();
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

/* The real one also goes back to its own workspace. */
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t s) {
  handle->stream = s;
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
  if ((uintptr_t)workspace % 256) return CUBLAS_STATUS_INVALID_VALUE;
  handle->has_workspace = device_bytes(workspace, bytes, "cublasSetWorkspace") != NULL;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t mode) {
  (void)handle;
  if (mode != CUBLAS_ATOMICS_NOT_ALLOWED) violation("atomics would let cuBLAS give other bits on each run");
  return CUBLAS_STATUS_SUCCESS;
}

/* Element (i, j) of matrix n, after any transposition, is at data[n * next + i * down + j * across]. */
typedef struct matrices {
  float *data;
  int64_t next, down, across;
} matrices;

typedef struct multiplying {
  work base;
  int64_t m, n, k, count;
  float alpha, beta;
  bool tf32;
  matrices a, b, c;
} multiplying;

static float *element(matrices of, int64_t n, int64_t i, int64_t j) {
  return &of.data[n * of.next + i * of.down + j * of.across];
}

/* TF32 keeps 10 bits of the fraction. */
static double factor(const multiplying *p, float x) {
  union {
    float real;
    uint32_t bits;
  } number = {x};
  if (p->tf32) number.bits &= ~0x1fffU;
  return number.real;
}

static progress advance_product(work *self) {
  const multiplying *p = (multiplying *)self;
  for (int64_t n = 0; n < p->count; n++)
    for (int64_t j = 0; j < p->n; j++)
      for (int64_t i = 0; i < p->m; i++) {
        double sum = 0;
        for (int64_t k = 0; k < p->k; k++)
          sum += factor(p, *element(p->a, n, i, k)) * factor(p, *element(p->b, n, k, j));
        float *c = element(p->c, n, i, j);
        *c = (float)(p->alpha * sum + (p->beta == 0 ? 0 : p->beta * *c));
      }
  return PROGRESS_DONE;
}

static matrices matrices_at(const float *data, cublasOperation_t turn, int64_t rows, int64_t columns,
                            int64_t leading, int64_t next, int64_t count) {
  bool turned = turn != CUBLAS_OP_N;
  if (leading < (turned ? columns : rows)) violation("cuBLAS was given too small a leading dimension");
  matrices of = {NULL, next, turned ? leading : 1, turned ? 1 : leading};
  int64_t last = (count - 1) * next + (rows - 1) * of.down + (columns - 1) * of.across;
  of.data = device_bytes(data, (size_t)(last + 1) * sizeof *data, "cuBLAS");
  return of;
}

cublasStatus_t cublasSgemmStridedBatched_64(cublasHandle_t handle, cublasOperation_t turn_a,
                                            cublasOperation_t turn_b, int64_t m, int64_t n, int64_t k,
                                            const float *alpha, const float *a, int64_t lda, long long next_a,
                                            const float *b, int64_t ldb, long long next_b, const float *beta,
                                            float *c, int64_t ldc, long long next_c, int64_t count) {
  if (m < 1 || n < 1 || k < 1 || count < 1) return CUBLAS_STATUS_INVALID_VALUE;
  if (!handle->has_workspace)
    violation("without a workspace of its own, cuBLAS may give other bits on each run");
  if (count > 1 && next_c < (n - 1) * ldc + m) violation("the results of a batched product overlap");
  multiplying *p = zeroed(sizeof *p);
  *p = (multiplying){{.advance = advance_product},
                     m,
                     n,
                     k,
                     count,
                     *alpha,
                     *beta,
                     handle->tf32,
                     matrices_at(a, turn_a, m, k, lda, next_a, count),
                     matrices_at(b, turn_b, k, n, ldb, next_b, count),
                     matrices_at(c, CUBLAS_OP_N, m, n, ldc, next_c, count)};
  stream_add(stream_of(handle->stream), &p->base);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_64(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b,
                              int64_t m, int64_t n, int64_t k, const float *alpha, const float *a,
                              int64_t lda, const float *b, int64_t ldb, const float *beta, float *c,
                              int64_t ldc) {
  return cublasSgemmStridedBatched_64(handle, turn_a, turn_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c,
                                      ldc, 0, 1);
}
