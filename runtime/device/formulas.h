/* Every function of single floats, for every device. One may have a faster kernel of its own for some. */
#ifndef RUNTIME_DEVICE_FORMULAS_H
#define RUNTIME_DEVICE_FORMULAS_H

#include <math.h>

#include "runtime/device/scalars.h"

/* `x` is the op's last argument, `dy` its first, and `p` its first setting. */
#define FORMULAS(F)                                              \
  F(SCALE, (x * p))                                              \
  F(RELU, x <= 0 ? 0 : x)                                        \
  F(SILU, (x * logistic(x)))                                     \
  F(TANH, tanhf(x))                                              \
  F(GELU, (x * (p != 0 ? tanh_gate(x) : normal_below(x))))       \
  F(SIGMOID, logistic(x))                                        \
  F(EXP, expf(x))                                                \
  F(LOG, logf(x))                                                \
  F(ERF, erff(x))                                                \
  F(POW, power(x, p))                                            \
  F(SIN, sinf(x))                                                \
  F(COS, cosf(x))                                                \
  F(SQRT, sqrtf(x))                                              \
  F(SWIGLU, (dy * logistic(dy) * x))                             \
  F(RELU_GRAD, x <= 0 ? 0 : dy)                                  \
  F(SILU_GRAD, (dy * logistic(x) * (1 + x * (1 - logistic(x))))) \
  F(TANH_GRAD, (dy * (1 - x * x)))                               \
  F(GELU_GRAD, (dy * (p != 0 ? tanh_gelu_slope(x) : gelu_slope(x))))

#define ROOT_HALF 0.70710678118654752F
#define ROOT_TWO_OVER_PI 0.79788456080286536F
#define GELU_CUBIC 0.044715F

PORTABLE_FUNCTION float logistic(float x) { return 1 / (1 + expf(-x)); }

PORTABLE_FUNCTION float normal_below(float x) { return 0.5F * erfcf(-x * ROOT_HALF); }

/* (1 + tanh(u)) / 2 is logistic(2u), which does not cancel for negative u. */
PORTABLE_FUNCTION float tanh_gate(float x) {
  return logistic(2 * ROOT_TWO_OVER_PI * x * (1 + GELU_CUBIC * x * x));
}

PORTABLE_FUNCTION float gelu_slope(float x) {
  return normal_below(x) + x * 0.5F * ROOT_TWO_OVER_PI * expf(-0.5F * x * x);
}

PORTABLE_FUNCTION float tanh_gelu_slope(float x) {
  float gate = tanh_gate(x), spread = gate * (1 - gate);
  if (spread == 0) return gate; /* x * x may have overflowed */
  return gate + x * spread * 2 * ROOT_TWO_OVER_PI * (1 + 3 * GELU_CUBIC * x * x);
}

/* As in PyTorch, a power of a half is a square root, also of -inf and -0. */
PORTABLE_FUNCTION float power(float x, float exponent) {
  if (exponent == 0.5F || exponent == -0.5F) return exponent > 0 ? sqrtf(x) : 1 / sqrtf(x);
  return exponent == 2 ? x * x : powf(x, exponent);
}

#endif
