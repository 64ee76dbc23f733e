/* Functions of single elements, for the kernels of every device. */
#ifndef RUNTIME_DEVICE_FORMULAS_H
#define RUNTIME_DEVICE_FORMULAS_H

#include <math.h>

#ifdef __CUDACC__
#define FORMULA_FUNCTION static __device__ inline
#else
#define FORMULA_FUNCTION static inline
#endif

typedef enum formula { FORMULA_EXP, FORMULA_ERF, FORMULA_SIGMOID, FORMULA_POW } formula;

/* As in PyTorch, a power of a half is a square root, also of -inf and -0. */
FORMULA_FUNCTION float formula_apply(formula chosen, float exponent, float x) {
  switch (chosen) {
    case FORMULA_EXP: return expf(x);
    case FORMULA_ERF: return erff(x);
    case FORMULA_SIGMOID: return 1 / (1 + expf(-x));
    default:
      if (exponent == 0.5F || exponent == -0.5F) return exponent > 0 ? sqrtf(x) : 1 / sqrtf(x);
      return exponent == 2 ? x * x : powf(x, exponent);
  }
}

/* How two numbers can stand to each other. A relation is the set of outcomes for which it holds. */
enum { OUTCOME_LESS = 1, OUTCOME_EQUAL = 2, OUTCOME_GREATER = 4, OUTCOME_UNORDERED = 8 };
#define OUTCOME_OF(a, b) \
  ((a) < (b) ? OUTCOME_LESS : (a) == (b) ? OUTCOME_EQUAL : (a) > (b) ? OUTCOME_GREATER : OUTCOME_UNORDERED)

#endif
