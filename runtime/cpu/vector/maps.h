/* Element-wise routines. */
#ifndef RUNTIME_CPU_VECTOR_MAPS_H
#define RUNTIME_CPU_VECTOR_MAPS_H

#include "runtime/cpu/vector/functions.h"

INLINE vector gated_grad(vector dy, vector x, gate g) { return dy * multiply_add(x, g.slope, g.value); }

INLINE vector map_lanes(map_kind kind, vector a, vector b) {
  switch (kind) {
    case MAP_ADD: return a + b;
    case MAP_SUB: return a - b;
    case MAP_MUL: return a * b;
    case MAP_DIV: return a / b;
    case MAP_COPY: return a;
    case MAP_SWIGLU: return a * sigmoid(a).value * b;
    case MAP_RELU: return maximum(splat(0), a);
    case MAP_SILU: return a * sigmoid(a).value;
    case MAP_TANH: return hyperbolic_tangent(a);
    case MAP_GELU: return a * normal_distribution(a).value;
    case MAP_GELU_TANH: return a * approximate_normal_distribution(a).value;
    case MAP_RELU_GRAD: return if_less(splat(0), b, a, splat(0));
    case MAP_SILU_GRAD: return gated_grad(a, b, sigmoid(b));
    case MAP_TANH_GRAD: return a * multiply_add(-b, b, splat(1));
    case MAP_GELU_GRAD: return gated_grad(a, b, normal_distribution(b));
    case MAP_GELU_TANH_GRAD: return gated_grad(a, b, approximate_normal_distribution(b));
  }
  return a;
}

INLINE void map_loop(map_kind kind, reals y, map_argument a, map_argument b, int64_t count) {
  vector first = splat(real_at(a.data, 0)), second = splat(real_at(b.data, 0));
  for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
    if (!a.repeats) first = load_reals(a.data, i, left);
    if (!b.repeats) second = load_reals(b.data, i, left);
    store_reals(y, i, map_lanes(kind, first, second), left);
  }
}

/* Each case is its own loop, with the function inlined. */
static void map(map_kind kind, reals y, map_argument a, map_argument b, int64_t count) {
  if (count == 0) return;
  switch (kind) {
    case MAP_ADD: map_loop(MAP_ADD, y, a, b, count); break;
    case MAP_SUB: map_loop(MAP_SUB, y, a, b, count); break;
    case MAP_MUL: map_loop(MAP_MUL, y, a, b, count); break;
    case MAP_DIV: map_loop(MAP_DIV, y, a, b, count); break;
    case MAP_COPY: map_loop(MAP_COPY, y, a, b, count); break;
    case MAP_SWIGLU: map_loop(MAP_SWIGLU, y, a, b, count); break;
    case MAP_RELU: map_loop(MAP_RELU, y, a, b, count); break;
    case MAP_SILU: map_loop(MAP_SILU, y, a, b, count); break;
    case MAP_TANH: map_loop(MAP_TANH, y, a, b, count); break;
    case MAP_GELU: map_loop(MAP_GELU, y, a, b, count); break;
    case MAP_GELU_TANH: map_loop(MAP_GELU_TANH, y, a, b, count); break;
    case MAP_RELU_GRAD: map_loop(MAP_RELU_GRAD, y, a, b, count); break;
    case MAP_SILU_GRAD: map_loop(MAP_SILU_GRAD, y, a, b, count); break;
    case MAP_TANH_GRAD: map_loop(MAP_TANH_GRAD, y, a, b, count); break;
    case MAP_GELU_GRAD: map_loop(MAP_GELU_GRAD, y, a, b, count); break;
    case MAP_GELU_TANH_GRAD: map_loop(MAP_GELU_TANH_GRAD, y, a, b, count); break;
  }
}

static void swiglu_grad(const reals *buffers, int64_t count) {
  reals dy = buffers[0], gates = buffers[1], ups = buffers[2], dgates = buffers[3], dups = buffers[4];
  for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
    vector d = load_reals(dy, i, left), x = load_reals(gates, i, left);
    gate g = sigmoid(x);
    store_reals(dgates, i, gated_grad(d * load_reals(ups, i, left), x, g), left);
    store_reals(dups, i, d * (x * g.value), left);
  }
}

static void add_scaled(reals sum, reals x, float factor, int64_t count) {
  for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES)
    store_reals(sum, i, load_reals(sum, i, left) + load_reals(x, i, left) * factor, left);
}

static void rotate(const rotary_row *r, const reals *buffers) {
  reals x = buffers[0], y = buffers[3];
  int64_t half = r->turned / 2, end = r->heads * r->depth;
  for (int64_t i = 0, left = half; left > 0; i += LANES, left -= LANES) {
    vector cos_low = load_reals(buffers[1], i, left), cos_high = load_reals(buffers[1], half + i, left);
    vector sin_low = load_reals(buffers[2], i, left), sin_high = load_reals(buffers[2], half + i, left);
    vector from_high = r->transposed ? sin_high : -sin_low, from_low = r->transposed ? -sin_low : sin_high;
    for (int64_t at = i; at < end; at += r->depth) {
      vector low = load_reals(x, at, left), high = load_reals(x, at + half, left);
      store_reals(y, at, multiply_add(low, cos_low, high * from_high), left);
      store_reals(y, at + half, multiply_add(high, cos_high, low * from_low), left);
    }
  }
  for (int64_t at = r->turned; r->turned < r->depth && at < end; at += r->depth) {
    map_argument rest = {reals_from(x, at), false};
    map(MAP_COPY, reals_from(y, at), rest, rest, r->depth - r->turned);
  }
}

static void sgd(const sgd_step *step, float *w, const float *gradient, float *velocity, int64_t count) {
  sgd_step s = *step;
  for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
    vector weight = load_some(w + i, left), change = load_some(gradient + i, left) * s.scale;
    if (s.weight_decay != 0) change = multiply_add(weight, splat(s.weight_decay), change);
    if (velocity) {
      change = multiply_add(load_some(velocity + i, left), splat(s.momentum), change);
      store_some(velocity + i, change, left);
    }
    store_some(w + i, multiply_add(change, splat(-s.rate), weight), left);
  }
}

static void adamw(const adamw_step *step, float *w, const float *gradient, float *mean, float *variance,
                  int64_t count) {
  adamw_step s = *step;
  for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES) {
    vector g = load_some(gradient + i, left) * s.scale, m = load_some(mean + i, left);
    vector v = multiply_add(g * s.variance_gain, g, load_some(variance + i, left) * s.beta2);
    m = multiply_add(g - m, splat(s.mean_gain), m);
    store_some(mean + i, m, left);
    store_some(variance + i, v, left);
    vector direction = m / multiply_add(square_root(v), splat(s.root_correction), splat(s.eps));
    store_some(w + i, multiply_add(direction, splat(-s.step_size), load_some(w + i, left) * s.shrink), left);
  }
}

#endif
