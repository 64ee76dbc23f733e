/* The exponential, and what is built on it. Each is within a few units in the last place, and passes NaN on.
 * The polynomials are minimax fits for relative error. */
#ifndef RUNTIME_CPU_VECTOR_FUNCTIONS_H
#define RUNTIME_CPU_VECTOR_FUNCTIONS_H

#include "runtime/cpu/vector/lanes.h"

INLINE vector negative_magnitude(vector x) { return (vector)((bit_vector)x | 0x80000000U); }
INLINE vector if_negative(vector x, vector yes, vector no) { return if_less(x, splat(0), yes, no); }

/* Coefficients run from the constant term up. */
INLINE vector polynomial(vector x, const float *coefficients, int count) {
  vector sum = splat(coefficients[count - 1]);
  UNROLLED for (int i = count - 2; i >= 0; i--) sum = multiply_add(sum, x, splat(coefficients[i]));
  return sum;
}

/* exp(x) = power + power * excess, where power is a power of two. */
typedef struct exp_parts {
  vector power, excess;
} exp_parts;

/* For x <= 0, which is all that is needed here, so nothing overflows. At -88 the power's bits are zero. */
INLINE exp_parts split_exp(vector x) {
  static const float series[] = {0.5F, 0.166665778F, 0.0416668542F, 0.00836316217F, 0.0013901263F};
  /* Adding this rounds to a whole number, and leaves that number's biased exponent in the low bits. */
  const vector rounder = splat(0x1.8p23F + 127);
  x = maximum(splat(-88), x);
  vector shifted = multiply_add(x, splat(1.44269504F), rounder), twos = shifted - rounder;
  vector rest = multiply_add(twos, splat(2.12194440e-4F), multiply_add(twos, splat(-0.693359375F), x));
  return (exp_parts){(vector)((bit_vector)shifted << 23),
                     multiply_add(rest * rest, polynomial(rest, series, 5), rest)};
}

INLINE vector exp_of_negative(vector x) {
  exp_parts parts = split_exp(x);
  return multiply_add(parts.power, parts.excess, parts.power);
}

INLINE vector hyperbolic_tangent(vector x) {
  exp_parts parts = split_exp(2 * negative_magnitude(x));
  vector exp_less_one = multiply_add(parts.power, parts.excess, parts.power - 1);
  bit_vector magnitude = (bit_vector)(exp_less_one / (exp_less_one + 2)) & 0x7fffffffU;
  return (vector)(magnitude | ((bit_vector)x & 0x80000000U));
}

/* A function that rises from 0 to 1, and its derivative. The activations are x times one of these. */
typedef struct gate {
  vector value, slope;
} gate;

INLINE gate sigmoid(vector x) {
  vector small = exp_of_negative(negative_magnitude(x)), high = 1 / (1 + small), low = small * high;
  return (gate){if_negative(x, low, high), low * high};
}

/* The tail is exp(-x^2 / 2) times a function that is smooth in t. */
INLINE gate normal_distribution(vector x) {
  static const float series[] = {0.119625151F,   0.120817088F, 0.0995218679F, 0.129847363F,
                                 -0.0561033525F, 0.208972752F, -0.158718392F, 0.0360374637F};
  vector t = 1 / multiply_add(negative_magnitude(x), splat(-0.3F), splat(1));
  vector bell = exp_of_negative(-0.5F * x * x), tail = bell * t * polynomial(t, series, 8);
  return (gate){if_negative(x, tail, 1 - tail), bell * 0.398942280F};
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), for u = sqrt(2 / pi) * (x + 0.044715 x^3). */
INLINE gate approximate_normal_distribution(vector x) {
  const float linear = 1.59576912F, cubic = 0.0713548163F;
  vector square = x * x;
  gate g = sigmoid(x * multiply_add(square, splat(cubic), splat(linear)));
  return (gate){g.value, g.slope * multiply_add(square, splat(3 * cubic), splat(linear))};
}

#endif
