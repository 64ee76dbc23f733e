/* Kernels that every device compiles from this one source. Each function does the items from `start` up to
 * `end`: the CPU gives a thread some thousands, and CUDA one. */
#ifndef RUNTIME_DEVICE_PORTABLE_H
#define RUNTIME_DEVICE_PORTABLE_H

#include "runtime/device/descriptor.h"
#include "runtime/device/formulas.h"

PORTABLE_FUNCTION float formula_of(op_kind kind, float p, float dy, float x) {
#define RETURN(kind, formula) \
  case OP_##kind: return (formula);
  switch (kind) {
    FORMULAS(RETURN)
    default: return 0;
  }
#undef RETURN
}

/* A run of an operand's elements. */
typedef struct strand {
  void *data;
  dtype element;
  int64_t first, stride, length;
} strand;

PORTABLE_FUNCTION float float_at(strand s, int64_t i) {
  return real_at(reals_of(s.data, s.element), s.first + i * s.stride);
}

PORTABLE_FUNCTION void set_float(strand s, int64_t i, float number) {
  set_real(reals_of(s.data, s.element), s.first + i * s.stride, number);
}

PORTABLE_FUNCTION int64_t integer_at(strand s, int64_t i) {
  return load_integer(s.data, s.element, s.first + i * s.stride);
}

PORTABLE_FUNCTION void set_integer(strand s, int64_t i, int64_t integer) {
  store_integer(s.data, s.element, s.first + i * s.stride, integer);
}

PORTABLE_FUNCTION void copy_element(strand to, int64_t i, strand from, int64_t j) {
  if (is_computed_real(to.element))
    set_float(to, i, float_at(from, j));
  else
    set_integer(to, i, integer_at(from, j));
}

/* How two numbers can stand to each other. A relation is the set of outcomes for which it holds. */
enum { IS_LESS = 1, IS_EQUAL = 2, IS_GREATER = 4, IS_UNORDERED = 8 };

#define OUTCOME_OF(a, b) ((a) < (b) ? IS_LESS : (a) == (b) ? IS_EQUAL : (a) > (b) ? IS_GREATER : IS_UNORDERED)

PORTABLE_FUNCTION int outcome_at(strand a, int64_t i, strand b, int64_t j) {
  return is_computed_real(a.element) ? OUTCOME_OF(float_at(a, i), float_at(b, j))
                                     : OUTCOME_OF(integer_at(a, i), integer_at(b, j));
}

PORTABLE_FUNCTION void compare_strands(const strand *s, int relation) {
  const int holds[] = {IS_EQUAL, ~IS_EQUAL, IS_LESS, IS_LESS | IS_EQUAL, IS_GREATER, IS_GREATER | IS_EQUAL};
  for (int64_t i = 0; i < s[2].length; i++)
    set_integer(s[2], i, outcome_at(s[0], i, s[1], i) & holds[relation]);
}

PORTABLE_FUNCTION void fill_masked(const strand *s, float filling) {
  for (int64_t i = 0; i < s[2].length; i++)
    set_float(s[2], i, integer_at(s[1], i) ? filling : float_at(s[0], i));
}

PORTABLE_FUNCTION void choose_elements(const strand *s) {
  for (int64_t i = 0; i < s[3].length; i++) copy_element(s[3], i, integer_at(s[0], i) ? s[1] : s[2], i);
}

PORTABLE_FUNCTION void count_upwards(strand y) {
  for (int64_t i = 0; i < y.length; i++) set_integer(y, i, i);
}

/* The device has reported a place that is out of range already, but may go on until it is next waited for. */
PORTABLE_FUNCTION bool is_place(int64_t place, strand x) { return place >= 0 && place < x.length; }

PORTABLE_FUNCTION void gather_elements(const strand *s) {
  for (int64_t i = 0; i < s[2].length; i++)
    if (is_place(integer_at(s[1], i), s[0])) copy_element(s[2], i, s[0], integer_at(s[1], i));
}

PORTABLE_FUNCTION void scatter_elements(const strand *s) {
  for (int64_t i = 0; i < s[3].length; i++) copy_element(s[3], i, s[0], i);
  for (int64_t i = 0; i < s[1].length; i++) {
    int64_t place = integer_at(s[1], i);
    if (!is_place(place, s[0])) continue;
    if (is_computed_real(s[3].element))
      set_float(s[3], place, float_at(s[3], place) + float_at(s[2], i));
    else
      set_integer(s[3], place, (int64_t)((uint64_t)integer_at(s[3], place) + (uint64_t)integer_at(s[2], i)));
  }
}

/* NaN is the largest of all, as in PyTorch, and of equals the earlier comes first. */
PORTABLE_FUNCTION bool ranks_before(strand x, int64_t i, int64_t j, bool largest) {
  int outcome = outcome_at(x, i, x, j);
  if (outcome == IS_UNORDERED) {
    bool first = outcome_at(x, i, x, i) != IS_EQUAL, second = outcome_at(x, j, x, j) != IS_EQUAL;
    outcome = OUTCOME_OF((int)first, (int)second);
  }
  return outcome == IS_EQUAL ? i < j : (outcome == IS_GREATER) == largest;
}

PORTABLE_FUNCTION void find_top(const strand *s, bool largest) {
  for (int64_t k = 0, previous = -1; k < s[1].length; k++) {
    int64_t best = -1;
    for (int64_t i = 0; i < s[0].length; i++)
      if ((best < 0 || ranks_before(s[0], i, best, largest)) &&
          (!k || ranks_before(s[0], previous, i, largest)))
        best = i;
    set_integer(s[1], k, previous = best);
  }
}

PORTABLE_FUNCTION void sum_so_far(const strand *s, bool reverse) {
  double real = 0;
  uint64_t whole = 0;
  for (int64_t k = 0; k < s[0].length; k++) {
    int64_t i = reverse ? s[0].length - 1 - k : k;
    if (is_computed_real(s[1].element))
      set_float(s[1], i, (float)(real += float_at(s[0], i)));
    else
      set_integer(s[1], i, (int64_t)(whole += (uint64_t)integer_at(s[0], i)));
  }
}

/* The settings are the part, theta, the factor, and the three of LLaMA 3's scaling, which leaves the short
 * waves alone and blends those between. Angles are rounded to f32, as models were trained with. */
PORTABLE_FUNCTION void fill_rotation(const descriptor *d, strand y) {
  const double *p = d->settings, turn = 6.283185307179586;
  int64_t half = d->lengths[0] / 2;
  for (int64_t i = 0; i < y.length; i++) {
    int64_t time = (y.first + i) / (2 * half);
    double frequency = pow(p[1], -(double)((y.first + i) % half) / (double)half);
    double kept = fmin(1.0, fmax(0.0, (p[3] * frequency / turn - p[4]) / (p[5] - p[4])));
    double angle = (float)time * (float)(frequency * (kept + (1 - kept) / p[2]));
    set_float(y, i, (float)(p[0] != 0 ? sin(angle) : cos(angle)));
  }
}

PORTABLE_FUNCTION void run_strands(const descriptor *d, const strand *s) {
  switch (d->kind) {
    case OP_COMPARE: compare_strands(s, (int)d->settings[0]); break;
    case OP_MASKED_FILL: fill_masked(s, (float)d->settings[0]); break;
    case OP_WHERE: choose_elements(s); break;
    case OP_ROTATION: fill_rotation(d, s[0]); break;
    case OP_IOTA: count_upwards(s[0]); break;
    case OP_GATHER: gather_elements(s); break;
    case OP_SCATTER_ADD: scatter_elements(s); break;
    case OP_CUMSUM: sum_so_far(s, d->settings[0] != 0); break;
    case OP_TOP_PLACES: find_top(s, d->settings[0] != 0); break;
    default: break;
  }
}

/* Points the strands at the elements from `item` on, and returns how many items that covers. */
PORTABLE_FUNCTION int64_t find_elements(const descriptor *d, strand *s, int64_t item, int64_t end) {
  int last = d->rank - 1;
  int64_t left = d->dims[last] - item % d->dims[last], length = left < end - item ? left : end - item;
  for (int k = 0; k <= d->result; k++) {
    s[k].first = k == d->result ? item : 0;
    s[k].stride = k == d->result ? 1 : d->strides[k][last];
    s[k].length = length;
  }
  for (int axis = last; axis >= 0; item /= d->dims[axis--])
    for (int k = 0; k < d->result; k++) s[k].first += item % d->dims[axis] * d->strides[k][axis];
  return length;
}

PORTABLE_FUNCTION int64_t find_line(const descriptor *d, strand *s, int64_t item) {
  for (int k = 0; k <= d->result; k++) {
    s[k].first = item / d->stride * d->lengths[k] * d->stride + item % d->stride;
    s[k].stride = d->stride;
    s[k].length = d->lengths[k];
  }
  return 1;
}

/* Any kind but a formula. */
PORTABLE_FUNCTION void run_portable(const descriptor *d, void *const *data, int64_t start, int64_t end) {
  strand s[MOST_OPERANDS];
  for (int k = 0; k < MOST_OPERANDS; k++) {
    const strand unplaced = {data[k < d->result ? k : d->result], d->elements[k], 0, 0, 0};
    s[k] = unplaced;
  }
  while (start < end) {
    start += d->shape == PORTABLE_BY_ELEMENT ? find_elements(d, s, start, end) : find_line(d, s, start);
    run_strands(d, s);
  }
}

#endif
