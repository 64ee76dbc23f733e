/* The inner loops. vector/routines.c is compiled into one table of them for each instruction set. None needs
 * aligned buffers, touches memory past their ends, or gives a result that depends on where they lie. */
#ifndef RUNTIME_CPU_ROUTINES_H
#define RUNTIME_CPU_ROUTINES_H

#include <stdbool.h>
#include <stdint.h>

#include "runtime/device/attention.h"

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t unit) { return divide_up(a, unit) * unit; }
/* The size of the fewest, most nearly equal, parts of about `most` at most, as a multiple of `unit`. */
static inline int64_t even_share(int64_t total, int64_t most, int64_t unit) {
  return round_up(divide_up(total, divide_up(total, most)), unit);
}

/* Functions of one element from each of two arguments. A gradient's are (dy, x or y), as in the op table. */
typedef enum map_kind {
  MAP_ADD,
  MAP_SUB,
  MAP_MUL,
  MAP_DIV,
  MAP_COPY,
  MAP_SWIGLU,
  MAP_RELU,
  MAP_SILU,
  MAP_TANH,
  MAP_GELU,
  MAP_GELU_TANH,
  MAP_RELU_GRAD,
  MAP_SILU_GRAD,
  MAP_TANH_GRAD,
  MAP_GELU_GRAD,
  MAP_GELU_TANH_GRAD,
} map_kind;

/* Consecutive numbers, or one number over and over. */
typedef struct map_argument {
  reals data;
  bool repeats;
} map_argument;

/* Element (i, j) is data[i * stride + j], or data[j * stride + i] if it is transposed. */
typedef struct matrix {
  const float *data;
  int64_t stride;
  bool transposed;
} matrix;

static inline matrix matrix_from(matrix whole, int64_t row, int64_t column) {
  whole.data += whole.transposed ? column * whole.stride + row : row * whole.stride + column;
  return whole;
}

/* c = a b, or c += a b; then `bias`, unless it is NULL, is added to each row. */
typedef struct product {
  matrix a, b;
  float *c;
  int64_t c_stride, rows, inner, columns;
  bool accumulate;
  const float *bias;
} product;

/* The part of a product that makes one block of c, which stops at c's edges. */
static inline product product_block(const product *whole, int64_t row, int64_t rows, int64_t column,
                                    int64_t columns) {
  product p = *whole;
  p.a = matrix_from(p.a, row, 0);
  p.b = matrix_from(p.b, 0, column);
  p.c += row * p.c_stride + column;
  p.rows = smaller(rows, p.rows - row);
  p.columns = smaller(columns, p.columns - column);
  if (p.bias) p.bias += column;
  return p;
}

/* The loop orders of vector/products.h. */
typedef enum product_order {
  STREAM_A, /* needs at most FEW_ROWS rows, only b transposed, and no accumulating */
  STREAM_B, /* needs a not to be transposed */
  STREAM_C, /* needs a to be transposed */
} product_order;

/* Each element of c is summed `depth` terms at a time, in order, and that alone decides its bits. So c may be
 * cut into blocks in any way. */
typedef struct product_method {
  product_order order;
  int64_t depth;
} product_method;

enum {
  FEW_ROWS = 64,
  /* The most depth that each order has room for, and what STREAM_B does best with at few rows. */
  STREAM_A_DEPTH = 1024,
  STREAM_B_DEPTH = 512,
  STREAM_C_DEPTH = 128,
  SHALLOW_DEPTH = 64,
  PRODUCT_SCRATCH_FLOATS = 76 << 10,
};

/* Rows of layer_norm, which is `centered`, or of rms_norm. */
typedef struct norm_rows {
  int64_t rows, width;
  float eps;
  bool centered;
} norm_rows;

typedef struct rotary_row {
  int64_t heads, depth, turned; /* the first `turned` of each head */
  bool transposed;
} rotary_row;

/* A row's softmax is exp(x - peak) / sum. */
typedef struct softmax_terms {
  float peak, sum;
} softmax_terms;

typedef struct sgd_step {
  float scale, rate, weight_decay, momentum;
} sgd_step;

typedef struct adamw_step {
  float scale, shrink; /* of the gradient; of the weight */
  float mean_gain, beta2, variance_gain;
  float step_size, root_correction,
      eps; /* w -= step_size * mean / (sqrt(variance) * root_correction + eps) */
} adamw_step;

enum { SUM_COLUMNS = 128 };

typedef struct vector_routines {
  /* A function of one argument ignores b, which must still be readable. */
  void (*map)(map_kind kind, reals y, map_argument a, map_argument b, int64_t count);
  /* `first` is the position of x[0] in the stream, and a multiple of 4. */
  void (*dropout)(reals y, reals x, int64_t count, dropout_rule rule, random_stream stream, int64_t first);

  /* `buffers` are the op's: dy, gate, up, dgate and dup. */
  void (*swiglu_grad)(const reals *buffers, int64_t count);
  /* sum += x * factor */
  void (*add_scaled)(reals sum, reals x, float factor, int64_t count);
  /* One time's heads. `buffers` are x, cos, sin and y. */
  void (*rotate)(const rotary_row *r, const reals *buffers);
  /* `scratch` holds PRODUCT_SCRATCH_FLOATS. */
  void (*multiply)(const product *p, product_method method, float *scratch);

  double (*sum)(reals x, int64_t count);
  double (*square_sum)(const float *x, int64_t count);
  /* Adds each column's sum to its total. */
  void (*sum_columns)(double *totals, reals x, int64_t rows, int64_t columns, int64_t stride);

  /* Stores softmax(x) * factor, unless y has no data. */
  softmax_terms (*softmax_row)(reals y, reals x, int64_t count, float factor);
  void (*softmax_grad_row)(reals dx, reals dy, reals y, int64_t count);
  /* The same down each column. */
  void (*softmax_columns)(reals y, reals x, int64_t rows, int64_t columns, int64_t stride);
  void (*softmax_grad_columns)(reals dx, reals dy, reals y, int64_t rows, int64_t columns, int64_t stride);

  /* `bias` may have no data. */
  void (*norm)(const norm_rows *n, reals y, reals x, reals weight, reals bias);
  void (*norm_grad)(const norm_rows *n, reals dx, reals dy, reals x, reals weight);
  void (*norm_grad_weight)(const norm_rows *n, float *dw, reals dy, reals x);

  /* `velocity` may be NULL. */
  void (*sgd)(const sgd_step *s, float *w, const float *gradient, float *velocity, int64_t count);
  void (*adamw)(const adamw_step *s, float *w, const float *gradient, float *mean, float *variance,
                int64_t count);
} vector_routines;

extern const vector_routines portable_routines, avx2_routines, avx512_routines;

static inline reals as_reals(const float *data) { return reals_of(data, DTYPE_F32); }

#endif
