/* The part of cuBLASLt that pipesplit calls: column-major products, written from their definition. */
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include "runtime/device/scalars.h"
#include "tests/stand_in/fabric.h"
#include "tests/stand_in/memory.h"

struct cublasLtContext {
  char unused;
};

typedef struct matmul {
  int32_t turn_a, turn_b;
  uint32_t epilogue;
  const void *bias;
  bool tf32, is_loaded;
} matmul;

typedef struct layout {
  cudaDataType element;
  int64_t rows, columns, leading, next;
  int32_t count;
} layout;

typedef struct preference {
  uint64_t room;
  uint32_t reductions, alignments[4];
} preference;

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value was passed"
                                               : "an error of the stand-in";
}

cublasStatus_t cublasLtGetProperty(libraryPropertyType type, int *value) {
  *value = type == MAJOR_VERSION ? CUBLAS_VER_MAJOR : 0;
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t create(void *handle, const void *initial, size_t bytes) {
  void *made = memcpy(zeroed(bytes), initial, bytes);
  memcpy(handle, &made, sizeof made);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *handle) {
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t size, const void *given, size_t given_size) {
  if (!field) violation("an attribute of cuBLASLt is not modelled");
  if (size != given_size) return CUBLAS_STATUS_INVALID_VALUE;
  memcpy(field, given, size);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return create(handle, &(struct cublasLtContext){0}, 1);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  wait_for_all_streams();
  return destroy(handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *made, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  if (scale != CUDA_R_32F) return CUBLAS_STATUS_INVALID_VALUE;
  return create(
      made, &(matmul){.epilogue = CUBLASLT_EPILOGUE_DEFAULT, .tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32},
      sizeof(matmul));
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t made) { return destroy(made); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t made, cublasLtMatmulDescAttributes_t key,
                                              const void *given, size_t size) {
  matmul *o = (matmul *)made;
  if (key == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return set((void *)&o->bias, sizeof o->bias, given, size);
  if (key == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(&o->epilogue, sizeof o->epilogue, given, size);
  return set(key == CUBLASLT_MATMUL_DESC_TRANSA   ? &o->turn_a
             : key == CUBLASLT_MATMUL_DESC_TRANSB ? &o->turn_b
                                                  : NULL,
             sizeof(int32_t), given, size);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *made, cudaDataType element, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  if (!rows || !columns || leading < (int64_t)rows) return CUBLAS_STATUS_INVALID_VALUE;
  return create(made, &(layout){element, (int64_t)rows, (int64_t)columns, leading, 0, 1}, sizeof(layout));
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t made) { return destroy(made); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t made,
                                                cublasLtMatrixLayoutAttribute_t key, const void *given,
                                                size_t size) {
  layout *l = (layout *)made;
  if (key == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return set(&l->count, sizeof l->count, given, size);
  return set(key == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET ? &l->next : NULL, sizeof l->next, given,
             size);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *made) {
  return create(made, &(preference){0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}},
                sizeof(preference));
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t made) { return destroy(made); }

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t made,
                                                    cublasLtMatmulPreferenceAttributes_t key,
                                                    const void *given, size_t size) {
  preference *p = (preference *)made;
  unsigned matrix = key - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  if (key == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(&p->room, sizeof p->room, given, size);
  return set(key == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK ? &p->reductions
             : matrix < 4                                      ? &p->alignments[matrix]
                                                               : NULL,
             sizeof(uint32_t), given, size);
}

/* The algorithm remembers what it was promised. Like some real versions, it has no bias for odd widths. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t made,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wanted, int most,
                                              cublasLtMatmulHeuristicResult_t results[], int *found) {
  const layout *first = (layout *)a, *result = (layout *)d;
  const preference *p = (preference *)wanted;
  if (!handle || most < 1 || c != d) return CUBLAS_STATUS_INVALID_VALUE;
  if (p->reductions & ~(unsigned)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    violation("cuBLAS may round the parts of a split sum to bf16");
  const layout *all[] = {first, (layout *)b, result};
  for (int i = 0; i < 3; i++)
    if (all[i]->element == CUDA_R_16BF && all[i]->leading % 8)
      log_call("cuBLAS with rows that are not aligned");
  *found = first->element == ((layout *)b)->element &&
           (first->element == CUDA_R_16BF || result->element == CUDA_R_32F) &&
           (((matmul *)made)->epilogue == CUBLASLT_EPILOGUE_DEFAULT || result->rows % 2 == 0);
  memcpy(&results->algo, p, sizeof *p);
  return *found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

/* Element (i, j) of matrix n, after any transposition, is at n * next + i * down + j * across. */
typedef struct matrices {
  reals data;
  int64_t rows, columns, next, down, across;
} matrices;

typedef struct multiplying {
  work base;
  int64_t count;
  float alpha, beta;
  bool tf32;
  matrices a, b, c;
  reals bias;
} multiplying;

static int64_t place(const matrices *of, int64_t n, int64_t i, int64_t j) {
  return n * of->next + i * of->down + j * of->across;
}

/* TF32 keeps 10 bits of the fraction. */
static double factor(const multiplying *p, const matrices *of, int64_t n, int64_t i, int64_t j) {
  union {
    float real;
    uint32_t bits;
  } number = {real_at(of->data, place(of, n, i, j))};
  if (p->tf32) number.bits &= ~0x1fffU;
  return number.real;
}

static progress advance_product(work *self) {
  if (is_dry()) return PROGRESS_DONE;
  const multiplying *p = (multiplying *)self;
  for (int64_t n = 0; n < p->count; n++)
    for (int64_t j = 0; j < p->c.columns; j++)
      for (int64_t i = 0; i < p->c.rows; i++) {
        double sum = 0;
        for (int64_t k = 0; k < p->a.columns; k++)
          sum += factor(p, &p->a, n, i, k) * factor(p, &p->b, n, k, j);
        int64_t at = place(&p->c, n, i, j);
        sum = p->alpha * sum + (p->beta == 0 ? 0 : p->beta * real_at(p->c.data, at));
        set_real(p->c.data, at, (float)(p->bias.data ? sum + real_at(p->bias, i) : sum));
      }
  return PROGRESS_DONE;
}

static reals reals_on_device(const void *data, const layout *l, int64_t count) {
  bool is_half = l->element == CUDA_R_16BF;
  return (reals){device_bytes(data, (size_t)count * (is_half ? 2 : 4), "cuBLAS"), is_half};
}

static matrices matrices_at(const void *data, cublasLtMatrixLayout_t described, int32_t turn,
                            uint32_t alignment) {
  const layout *l = (layout *)described;
  if ((uintptr_t)data % alignment ||
      (l->count > 1 && l->next * (l->element == CUDA_R_16BF ? 2 : 4) % alignment))
    violation("cuBLAS was promised an alignment of %u bytes", alignment);
  reals all = reals_on_device(data, l, (l->count - 1) * l->next + (l->columns - 1) * l->leading + l->rows);
  return turn == CUBLAS_OP_N ? (matrices){all, l->rows, l->columns, l->next, 1, l->leading}
                             : (matrices){all, l->columns, l->rows, l->next, l->leading, 1};
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t made, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t of_a, const void *b,
                              cublasLtMatrixLayout_t of_b, const void *beta, const void *c,
                              cublasLtMatrixLayout_t of_c, void *d, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t room,
                              cudaStream_t s) {
  matmul *o = (matmul *)made;
  preference promised;
  memcpy(&promised, algorithm, sizeof promised);
  if (!handle || c != d || of_c != of_d || room < promised.room || (uintptr_t)workspace % 256)
    return CUBLAS_STATUS_INVALID_VALUE;
  device_bytes(workspace, room, "cuBLAS");
  if (!o->is_loaded) require_no_waiting_receive("cuBLAS loads a kernel");
  o->is_loaded = !is_dropped("keeping a loaded kernel");
  multiplying *p = zeroed(sizeof *p);
  *p = (multiplying){{.advance = advance_product},
                     ((layout *)of_d)->count,
                     *(const float *)alpha,
                     *(const float *)beta,
                     o->tf32,
                     matrices_at(a, of_a, o->turn_a, promised.alignments[0]),
                     matrices_at(b, of_b, o->turn_b, promised.alignments[1]),
                     matrices_at(d, of_d, CUBLAS_OP_N, promised.alignments[3]),
                     {0}};
  if (p->a.columns != p->b.rows || p->a.rows != p->c.rows || p->b.columns != p->c.columns)
    violation("the matrices of a product do not fit together");
  if (o->epilogue == CUBLASLT_EPILOGUE_BIAS) p->bias = reals_on_device(o->bias, (layout *)of_d, p->c.rows);
  stream_add(stream_of(s), &p->base);
  return CUBLAS_STATUS_SUCCESS;
}
