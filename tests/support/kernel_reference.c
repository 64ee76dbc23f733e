/* What each op means, written for plainness: one element at a time, in double precision. */
#include <math.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "ir/ops/geometry.h"
#include "runtime/device/philox.h"
#include "tests/support/kernel_suite.h"
#include "tests/support/support.h"

static int64_t width_of(const tensor *t) { return t->type->dims[t->type->rank - 1]; }
static int64_t rows_of(const tensor *t) { return type_extent(t->type, 0, t->type->rank - 1); }

static int64_t index_along(const type *t, int axis, int64_t i) {
  return i / type_extent(t, axis + 1, t->rank) % t->dims[axis];
}

/* The element of `small` that broadcasts to element i of `large`. */
static int64_t broadcast_source(const type *small, const type *large, int64_t i) {
  int64_t at = 0;
  for (int axis = 0; axis < small->rank; axis++)
    at = at * small->dims[axis] + index_along(large, axis + large->rank - small->rank, i) % small->dims[axis];
  return at;
}

/* Where element i of `part` lies in `whole`, if it starts at `start` along the axis. */
static int64_t place_in(const type *whole, const type *part, int along, int64_t start, int64_t i) {
  int64_t at = 0;
  for (int axis = 0; axis < whole->rank; axis++)
    at = at * whole->dims[axis] + index_along(part, axis, i) + (axis == along ? start : 0);
  return at;
}

static uint64_t bits_of(long double integer) { return (uint64_t)(int64_t)integer; }

static long double wrapped(uint64_t bits, dtype to) {
  if (to == DTYPE_BOOL) return bits != 0;
  if (to == DTYPE_U8) return (uint8_t)bits;
  return to == DTYPE_I8 ? (int8_t)bits : to == DTYPE_I32 ? (int32_t)bits : (int64_t)bits;
}

static long double combined(op_kind kind, dtype element, long double a, long double b) {
  if (dtype_is_float(element))
    return kind == OP_ADD ? a + b : kind == OP_SUB ? a - b : kind == OP_MUL ? a * b : a / b;
  uint64_t x = bits_of(a), y = bits_of(b);
  return wrapped(kind == OP_ADD ? x + y : kind == OP_SUB ? x - y : x * y, element);
}

static long double converted(long double x, dtype from, dtype to) {
  if (dtype_is_float(to)) return x;
  if (to == DTYPE_BOOL) return x != 0;
  if (!dtype_is_float(from)) return wrapped(bits_of(x), to);
  long double least = to == DTYPE_U8 ? 0 : -ldexpl(1, 8 * dtype_size(to) - 1);
  return isnan(x) ? 0 : fminl(fmaxl(truncl(x), least), least + ldexpl(1, 8 * dtype_size(to)) - 1);
}

static double gelu(const op *o, double x) {
  if (op_string_is(o, "approximate", "none")) return x * erfc(-x / sqrt(2)) / 2;
  return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

static double silu(double x) { return x / (1 + exp(-x)); }

/* Derivatives are central differences, which share nothing with a kernel's formula. */
static double activation(const op *o, double a, double b) {
  const double h = 1e-5;
  switch (o->kind) {
    case OP_SCALE: return a * op_float(o, "by");
    case OP_RELU: return a < 0 ? 0 : a;
    case OP_SILU: return silu(a);
    case OP_TANH: return tanh(a);
    case OP_LOG: return log(a);
    case OP_SQRT: return sqrt(a);
    case OP_SIGMOID: return 1 / (1 + exp(-a));
    case OP_EXP: return exp(a);
    case OP_SIN: return sin(a);
    case OP_COS: return cos(a);
    case OP_ERF: return erf(a);
    case OP_POW: return pow(a, op_float(o, "exponent"));
    case OP_GELU: return gelu(o, a);
    case OP_SWIGLU: return silu(a) * b;
    case OP_RELU_GRAD: return b > 0 ? a : 0;
    case OP_SILU_GRAD: return a * (silu(b + h) - silu(b - h)) / (2 * h);
    case OP_TANH_GRAD: return a * (1 - b * b);
    case OP_GELU_GRAD: return a * (gelu(o, b + h) - gelu(o, b - h)) / (2 * h);
    default: fail_msg("%s has no reference", o->name); return 0;
  }
}

static int64_t transpose_source(const op *o, const type *x, const type *y, int64_t i) {
  int64_t at = 0;
  for (int axis = 0; axis < y->rank; axis++)
    at += index_along(y, axis, i) * type_extent(x, transpose_source_axis(o, axis) + 1, x->rank);
  return at;
}

static bool compared(const op *o, long double a, long double b) {
  if (op_string_is(o, "relation", "lt")) return a < b;
  if (op_string_is(o, "relation", "le")) return a <= b;
  if (op_string_is(o, "relation", "gt")) return a > b;
  if (op_string_is(o, "relation", "ge")) return a >= b;
  return (a == b) == op_string_is(o, "relation", "eq");
}

/* The element of x at `place` on the line that element i of y is on. */
static int64_t on_line(const op *o, const type *x, const type *y, int64_t i, int64_t place) {
  int axis = op_axis(o, y);
  return place_in(x, y, axis, place - index_along(y, axis, i), i);
}

static long double scattered(const op *o, const tensor *t, int64_t i) {
  long double sum = t[0].at[i];
  int axis = op_axis(o, t[0].type);
  for (int64_t k = 0; k < t[1].type->dims[axis]; k++) {
    int64_t from = on_line(o, t[1].type, t[0].type, i, k);
    if ((int64_t)t[1].at[from] == index_along(t[0].type, axis, i))
      sum = combined(OP_ADD, t[0].type->dtype, sum, t[2].at[from]);
  }
  return sum;
}

/* The place whose element has as many before it, in order, as element i of the result has. */
static int64_t place_with_rank(const op *o, const tensor *t, int64_t i) {
  const type *x = t[0].type, *y = t[1].type;
  int axis = op_axis(o, x);
  for (int64_t place = 0;; place++) {
    int64_t before = 0;
    for (int64_t k = 0; k < x->dims[axis]; k++) {
      long double own = t[0].at[on_line(o, x, y, i, place)], other = t[0].at[on_line(o, x, y, i, k)];
      bool is_tie = own == other || (isnan(own) && isnan(other));
      before += is_tie ? k < place : (isnan(other) || other > own) == op_bool(o, "largest");
    }
    if (before == index_along(y, axis, i)) return place;
  }
}

static double rotation(const op *o, int64_t time, int64_t pair, int64_t width) {
  double frequency = pow(op_float(o, "theta"), -2.0 * (double)pair / (double)width),
         slowed = frequency / op_float(o, "factor");
  double waves = op_float(o, "original_length") * frequency / (2 * M_PI);
  double low = op_float(o, "low_frequency"), high = op_float(o, "high_frequency");
  if (waves < high)
    frequency = waves < low ? slowed : slowed + (frequency - slowed) * (waves - low) / (high - low);
  return (op_string_is(o, "part", "sin") ? sin : cos)((double)time * frequency);
}

/* Element i of the result, for the ops where that is one expression. */
static long double element(const module *m, const op *o, const kernel_call *call, const tensor *t,
                           int64_t i) {
  const type *x = t[0].type, *y = t[o->arg_count].type;
  switch (o->kind) {
    case OP_CONSTANT: {
      const attr *given = op_attr(o, "value");
      return given->kind == ATTR_FLOAT ? (long double)given->real : (long double)given->integer;
    }
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
      return combined(o->kind, y->dtype, t[0].at[broadcast_source(x, y, i)],
                      t[1].at[broadcast_source(t[1].type, y, i)]);
    case OP_COMPARE:
      return compared(o, t[0].at[broadcast_source(x, y, i)], t[1].at[broadcast_source(t[1].type, y, i)]);
    case OP_WHERE: {
      const tensor *chosen = &t[t[0].at[broadcast_source(x, y, i)] != 0 ? 1 : 2];
      return chosen->at[broadcast_source(chosen->type, y, i)];
    }
    case OP_ROTATION: return rotation(o, i / y->dims[1], i % (y->dims[1] / 2), y->dims[1]);
    case OP_IOTA: return (long double)index_along(y, op_axis(o, y), i);
    case OP_GATHER: return t[0].at[on_line(o, x, y, i, (int64_t)t[1].at[i])];
    case OP_CUMSUM: {
      long double sum = 0;
      int64_t own = index_along(y, op_axis(o, y), i);
      for (int64_t k = 0; k < y->dims[op_axis(o, y)]; k++)
        if (op_bool(o, "reverse") ? k >= own : k <= own)
          sum = combined(OP_ADD, y->dtype, sum, t[0].at[on_line(o, x, y, i, k)]);
      return sum;
    }
    case OP_SCATTER_ADD: return scattered(o, t, i);
    case OP_TOP_PLACES: return (long double)place_with_rank(o, t, i);
    case OP_MASKED_FILL:
      return t[1].at[broadcast_source(t[1].type, y, i)] != 0 ? op_float(o, "value")
                                                             : t[0].at[broadcast_source(x, y, i)];
    case OP_RESHAPE:
    case OP_RESHARD:
    case OP_DIST_RESHAPE:
    case OP_STOP_GRADIENT: return t[0].at[i];
    case OP_BROADCAST: return t[0].at[broadcast_source(x, y, i)];
    case OP_TRANSPOSE: return t[0].at[transpose_source(o, x, y, i)];
    case OP_SLICE: return t[0].at[place_in(x, y, op_axis(o, x), slice_start(o, x), i)];
    case OP_CAST: return converted(t[0].at[i], x->dtype, y->dtype);
    case OP_EMBEDDING: return t[0].at[(int64_t)t[1].at[i / width_of(t)] * width_of(t) + i % width_of(t)];
    case OP_DROPOUT: {
      const char *key = op_attr(o, "key") ? op_string(o, "key") : m->values[o->first_result].name;
      random_stream stream =
          random_stream_of(call->seed, call->step, call->micro_batch, name_hash(key, strlen(key)));
      return dropout_apply(dropout_rule_of(op_float(o, "p")), random_word(stream, (uint64_t)i),
                           (float)t[0].at[i]);
    }
    default: return activation(o, (double)t[0].at[i], (double)t[o->arg_count - 1].at[i]);
  }
}

static void join(const op *o, const tensor *t) {
  const tensor *y = &t[o->arg_count];
  int axis = op_axis(o, y->type);
  int64_t start = o->kind == OP_PAD ? op_int(o, "start") : 0;
  for (const tensor *part = t; part < y; start += part++->type->dims[axis])
    for (int64_t i = 0; i < part->count; i++)
      y->at[place_in(y->type, part->type, axis, start, i)] = part->at[i];
}

static void reduce(const op *o, const tensor *x, const tensor *y) {
  type kept = o->kind == OP_SUM_TO ? *y->type : reduced_shape(o, x->type);
  for (int64_t i = 0; i < x->count; i++) {
    long double *total = &y->at[broadcast_source(&kept, x->type, i)];
    *total = combined(OP_ADD, y->type->dtype, *total, x->at[i]);
  }
  for (int64_t i = 0; o->kind == OP_MEAN && i < y->count; i++) y->at[i] /= (long double)x->count / y->count;
}

static double dot(const long double *a, int64_t a_step, const long double *b, int64_t b_step, int64_t count) {
  double sum = 0;
  for (int64_t k = 0; k < count; k++) sum += (double)a[k * a_step] * (double)b[k * b_step];
  return sum;
}

static void linear(const op *o, const tensor *t, const tensor *y) {
  int64_t inner = width_of(&t[0]), columns = width_of(y);
  for (int64_t i = 0; i < y->count; i++) {
    int64_t row = i / columns, column = i % columns;
    if (o->kind == OP_LINEAR)
      y->at[i] = dot(t[0].at + row * inner, 1, t[1].at + column * inner, 1, inner) +
                 (o->arg_count == 3 ? t[2].at[column] : 0);
    else if (o->kind == OP_LINEAR_GRAD)
      y->at[i] = dot(t[0].at + row * inner, 1, t[1].at + column, columns, inner);
    else
      y->at[i] += dot(t[0].at + row, inner, t[1].at + column, columns, rows_of(&t[0]));
  }
}

static void matmul(const op *o, const tensor *t) {
  matmul_geometry g = matmul_geometry_of(o, t[0].type, t[1].type);
  type stack;
  g.a.rank -= 2;
  g.b.rank -= 2;
  type_broadcast(&g.a, &g.b, &stack);
  for (int64_t i = 0; i < t[2].count; i++) {
    int64_t column = i % g.columns, row = i / g.columns % g.rows, layer = i / g.columns / g.rows;
    const long double *a = t[0].at + broadcast_source(&g.a, &stack, layer) * g.rows * g.inner;
    const long double *b = t[1].at + broadcast_source(&g.b, &stack, layer) * g.inner * g.columns;
    t[2].at[i] = dot(a + row * (g.transpose_a ? 1 : g.inner), g.transpose_a ? g.rows : 1,
                     b + column * (g.transpose_b ? g.inner : 1), g.transpose_b ? 1 : g.columns, g.inner);
  }
}

static double log_sum_exp(const long double *x, int64_t step, int64_t count) {
  double peak = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++) peak = fmax(peak, (double)x[i * step]);
  for (int64_t i = 0; i < count; i++) sum += exp((double)x[i * step] - peak);
  return peak + log(sum);
}

static void softmax(const op *o, const tensor *t) {
  int axis = op_axis(o, t->type);
  int64_t length = t->type->dims[axis], step = type_extent(t->type, axis + 1, t->type->rank);
  for (int64_t first = 0; first < t->count; first++) {
    if (index_along(t->type, axis, first)) continue;
    bool forward = o->kind == OP_SOFTMAX;
    double whole = forward ? log_sum_exp(t[0].at + first, step, length)
                           : dot(t[0].at + first, step, t[1].at + first, step, length);
    for (int64_t i = first; i < first + length * step; i += step)
      t[o->arg_count].at[i] = forward ? exp((double)t[0].at[i] - whole) : t[1].at[i] * (t[0].at[i] - whole);
  }
}

static void norm(const op *o, const tensor *t, const tensor *y) {
  bool centered = o->name[0] == 'l', forward = !(o->traits & TRAIT_GRADIENT);
  bool of_weight = o->traits & TRAIT_ACCUMULATES;
  for (int64_t n = width_of(t), at = 0; at < t->count; at += n) {
    const long double *x = t[!forward].at + at, *dy = t[0].at + at;
    long double mean = 0, variance = 0, shift = 0, along = 0;
    for (int64_t i = 0; centered && i < n; i++) mean += x[i] / n;
    for (int64_t i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean) / n;
    long double spread = sqrtl(variance + op_float(o, "eps"));
    for (int64_t i = 0; !forward && !of_weight && i < n; i++) {
      shift += centered ? dy[i] * t[2].at[i] / n : 0;
      along += dy[i] * t[2].at[i] * (x[i] - mean) / spread / n;
    }
    for (int64_t i = 0; i < n; i++) {
      long double unit = (x[i] - mean) / spread;
      if (forward)
        y->at[at + i] = unit * t[1].at[i] + (centered ? t[2].at[i] : 0);
      else if (of_weight)
        y->at[i] += dy[i] * unit;
      else
        y->at[at + i] = (dy[i] * t[2].at[i] - shift - unit * along) / spread;
    }
  }
}

static void class_terms(const op *o, const tensor *t) {
  bool gradient = o->kind == OP_CLASS_TERMS_GRAD;
  const tensor *logits = &t[gradient], *labels = logits + 1;
  int64_t first = (int64_t)logits[2].at[0], width = width_of(logits), classes = op_int(o, "size") - first;
  if (classes > width) classes = width;
  for (int64_t row = 0; row < labels->count; row++) {
    if (labels->at[row] == op_int(o, "ignore_index")) continue;
    const long double *x = logits->at + row * width;
    double whole = log_sum_exp(x, 1, classes);
    if (!gradient) t[3].at[2 * row] = whole;
    for (int64_t i = 0; i < classes; i++) {
      bool is_label = labels->at[row] == first + i;
      if (gradient)
        t[4].at[row * width + i] =
            t[0].at[2 * row] * exp((double)x[i] - whole) + is_label * t[0].at[2 * row + 1];
      if (!gradient && is_label) t[3].at[2 * row + 1] = x[i];
    }
  }
}

static void cross_entropy(const op *o, const tensor *t) {
  bool gradient = o->kind == OP_CROSS_ENTROPY_GRAD;
  const tensor *logits = &t[gradient], *labels = logits + 1;
  for (int64_t row = 0, classes = width_of(logits); row < labels->count; row++) {
    int64_t label = (int64_t)labels->at[row];
    if (label == op_int(o, "ignore_index")) continue;
    const long double *x = logits->at + row * classes;
    double whole = log_sum_exp(x, 1, classes);
    for (int64_t i = 0; gradient && i < classes; i++)
      t[3].at[row * classes + i] = t[0].at[0] * (exp((double)x[i] - whole) - (i == label));
    if (gradient) continue;
    t[2].at[0] += whole - x[label];
    t[3].at[0] += 1;
  }
}

static long double gradient_scale(const op *o, const tensor *t) {
  long double scale = t[0].at[1] == 0 ? 0 : 1 / t[0].at[1], squares = 0;
  if (o->arg_count == 1) return scale;
  for (int i = 0; i < t[1].count; i++) squares += t[1].at[op_attr(o, "order")->items[i].integer];
  return scale * fminl(1, op_float(o, "clip_norm") / (scale * sqrtl(squares) + 1e-6));
}

static double learning_rate(const op *o, double step) {
  double peak = op_float(o, "lr"), warmup = (double)op_int(o, "warmup_steps");
  if (step <= warmup) return peak * step / warmup;
  if (op_string_is(o, "decay", "none")) return peak;
  double done = fmin(1, (step - warmup) / ((double)op_int(o, "decay_steps") - warmup));
  double fallen = op_string_is(o, "decay", "linear") ? done : pow(sin(done * M_PI / 2), 2);
  return peak - (peak - op_float(o, "min_lr")) * fallen;
}

static void update(const op *o, const tensor *t, double step) {
  long double rate = t[3].at[0], decay = op_float(o, "weight_decay");
  for (int64_t i = 0; i < t->count; i++) {
    long double *w = &t[0].at[i], g = t[1].at[i] * t[2].at[0];
    if (o->kind == OP_SGD) {
      g += decay * *w;
      if (o->arg_count == 5) g = t[4].at[i] = op_float(o, "momentum") * t[4].at[i] + g;
      *w -= rate * g;
      continue;
    }
    double beta1 = op_float(o, "beta1"), beta2 = op_float(o, "beta2");
    t[4].at[i] = beta1 * t[4].at[i] + (1 - beta1) * g;
    t[5].at[i] = beta2 * t[5].at[i] + (1 - beta2) * g * g;
    long double mean = t[4].at[i] / (1 - pow(beta1, step)), variance = t[5].at[i] / (1 - pow(beta2, step));
    *w -= rate * (decay * *w + mean / (sqrtl(variance) + op_float(o, "eps")));
  }
}

long double rounded_to_bf16(long double x) {
  int exponent;
  long double fraction = frexpl(x, &exponent);
  return ldexpl(rintl(fraction * 256), exponent - 8);
}

void reference_kernel(arena *a, const module *m, const op *o, const kernel_call *call, tensor *buffers) {
  const tensor *t = buffers, *y = &t[o->arg_count + o->result_count - 1];
  bool is_product = o->kind == OP_LINEAR || o->kind == OP_MATMUL || o->kind == OP_LINEAR_GRAD ||
                    o->kind == OP_LINEAR_GRAD_WEIGHT;
  for (int k = 0; is_product && find_halves(m, o) && k < 2; k++)
    for (int64_t i = 0; i < t[k].count; i++) t[k].at[i] = rounded_to_bf16(t[k].at[i]);
  switch (o->kind) {
    case OP_LINEAR:
    case OP_LINEAR_GRAD:
    case OP_LINEAR_GRAD_WEIGHT: linear(o, t, y); break;
    case OP_MATMUL: matmul(o, t); break;
    case OP_SOFTMAX:
    case OP_SOFTMAX_GRAD: softmax(o, t); break;
    case OP_LAYER_NORM:
    case OP_LAYER_NORM_GRAD:
    case OP_LAYER_NORM_GRAD_WEIGHT:
    case OP_RMS_NORM:
    case OP_RMS_NORM_GRAD:
    case OP_RMS_NORM_GRAD_WEIGHT: norm(o, t, y); break;
    case OP_ATTENTION:
    case OP_ATTENTION_GRAD_BIAS:
    case OP_ATTENTION_GRAD: reference_attention(a, m, o, call, t); break;
    case OP_ROTARY: reference_rotary(o, t); break;
    case OP_CLASS_TERMS:
    case OP_CLASS_TERMS_GRAD: class_terms(o, t); break;
    case OP_ROUND_ONCE:
      if (!call->accumulate) memcpy(y->at, t->at, t->count * sizeof *t->at);
      break;
    case OP_SWIGLU_GRAD:
      for (int64_t i = 0; i < t->count; i++) {
        double gate = (double)t[1].at[i];
        t[3].at[i] = t[0].at[i] * t[2].at[i] * (silu(gate + 1e-5) - silu(gate - 1e-5)) / 2e-5;
        t[4].at[i] = t[0].at[i] * silu(gate);
      }
      break;
    case OP_CROSS_ENTROPY:
    case OP_CROSS_ENTROPY_GRAD: cross_entropy(o, t); break;
    case OP_CONCAT:
    case OP_PAD: join(o, t); break;
    case OP_SUM:
    case OP_MEAN:
    case OP_SUM_TO: reduce(o, t, y); break;
    case OP_EMBEDDING_GRAD:
      for (int64_t i = 0; i < t->count; i++)
        y->at[(int64_t)t[1].at[i / width_of(t)] * width_of(t) + i % width_of(t)] += t[0].at[i];
      break;
    case OP_ROUTE:
    case OP_DISPATCH:
    case OP_COMBINE:
    case OP_ROUTE_GRAD:
    case OP_COMBINE_GRAD_GATES: reference_routing(m, o, t); break;
    case OP_TALLY:
      for (int i = 0; i < 2; i++) y->at[i] += t[i].at[0];
      break;
    case OP_SQUARE_SUM: y->at[0] = dot(t->at, 1, t->at, 1, t->count); break;
    case OP_GRADIENT_SCALE: y->at[0] = gradient_scale(o, t); break;
    case OP_LEARNING_RATE: y->at[0] = learning_rate(o, (double)call->step); break;
    case OP_SGD:
    case OP_ADAMW: update(o, t, (double)call->step); break;
    case OP_ASSIGN: memcpy(t[0].at, t[1].at, t->count * sizeof *t->at); break;
    default:
      for (int64_t i = 0; i < y->count; i++) y->at[i] = element(m, o, call, t, i);
  }
}
