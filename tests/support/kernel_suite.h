/* Every kernel against a plain reference, for any device: the suite uses nothing but its device_table. */
#ifndef TESTS_SUPPORT_KERNEL_SUITE_H
#define TESTS_SUPPORT_KERNEL_SUITE_H

#include "runtime/device/device.h"

typedef struct kernel_case {
  /* One op, with types in place of its arguments and no result names: "relu(f32[3])". */
  const char *text;
  /* Floats are drawn from center - spread to center + spread; a spread of 0 means 2. */
  double center, spread;
  /* Integers are drawn from least_id up to, but without, ids. With ids = 0 they cover their whole type. */
  int64_t least_id, ids;
  bool extremes;       /* floats are NaN, infinities and the edges of the integer types instead */
  int64_t step;        /* 0 means 3 */
  const char *failure; /* if set, the kernel must fail with this in its message */
} kernel_case;

extern const kernel_case kernel_cases[];
extern const int kernel_case_count;

typedef struct kernel_trial {
  const device_table *table;
  int threads;
  int shift; /* bytes, a multiple of 8, by which each buffer is moved off BUFFER_ALIGNMENT */
} kernel_trial;

/* Fails the test unless the results match the reference, nothing else was written, and a second run gives
 * the same bits. An op that can accumulate is tried in each of its forms. Returns a hash of the results. */
uint64_t check_kernel(arena *a, kernel_trial trial, const kernel_case *c);
/* The same case with bf16 for each f32 operand; its text is NULL if the op takes none. */
kernel_case in_bf16(arena *a, kernel_case c);
/* All of kernel_cases, in f32 and in bf16; and that each op with a kernel has a case. Returns each one's
 * hash. */
const uint64_t *check_all_kernels(arena *a, kernel_trial trial);

/* The module whose last op is the one in `text`, which is written as in a kernel_case. */
module *kernel_module(arena *a, const char *text);

/* A buffer as numbers: long double holds every i64. f16 is only ever moved, so it is held as its bits. */
typedef struct tensor {
  const type *type;
  int64_t count;
  long double *at;
} tensor;

/* All zero. */
tensor tensor_of(arena *a, const type *t);

/* Computes the op in double precision. `buffers` are its arguments, then its results, which start as zero. */
void reference_kernel(arena *a, const module *m, const op *o, const kernel_call *call, tensor *buffers);
/* The same for attention, rotary and their gradients, which work as if their bf16 were f32. */
void reference_attention(arena *a, const module *m, const op *o, const kernel_call *call,
                         const tensor *buffers);
void reference_rotary(const op *o, const tensor *buffers);
/* The nearest bf16. */
long double rounded_to_bf16(long double x);
/* The same for route, dispatch, combine and their gradients. */
void reference_routing(const module *m, const op *o, const tensor *buffers);

#endif
