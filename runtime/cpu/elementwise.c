/* Kernels in which each element of the result comes from one element of each argument. */
#include <math.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "runtime/cpu/kernels.h"
#include "runtime/cpu/walk.h"
#include "runtime/device/scalars.h"

static pieces result_pieces(const module *m, const op *o) {
  return pieces_of(type_count(result_type(m, o, 0)), 1);
}

typedef struct constant_settings {
  pieces elements;
  dtype element;
  float real;
  int64_t integer;
} constant_settings;

static void fill_item(const work *w, int64_t item) {
  const constant_settings *s = w->settings;
  for (int64_t i = piece_start(s->elements, item), end = piece_end(s->elements, item); i < end; i++) {
    if (is_computed_real(s->element))
      set_real(reals_at(w, 0, 0), i, s->real);
    else
      store_integer(w->data[0], s->element, i, s->integer);
  }
}

kernel cpu_constant(cpu_device *d, const module *m, const op *o) {
  constant_settings s = {.elements = result_pieces(m, o), .element = result_type(m, o, 0)->dtype};
  const attr *given = op_attr(o, "value");
  if (is_computed_real(s.element))
    s.real = (float)op_float(o, "value");
  else
    s.integer = given->kind == ATTR_FLOAT ? (int64_t)given->real : given->integer;
  return cpu_item_kernel(d, fill_item, piece_count(s.elements), &s, sizeof s);
}

static map_kind map_kind_of(const op *o) {
  static const map_kind kinds[OP_KIND_COUNT] = {[OP_ADD] = MAP_ADD,
                                                [OP_SUB] = MAP_SUB,
                                                [OP_MUL] = MAP_MUL,
                                                [OP_DIV] = MAP_DIV,
                                                [OP_RELU] = MAP_RELU,
                                                [OP_RELU_GRAD] = MAP_RELU_GRAD,
                                                [OP_SILU] = MAP_SILU,
                                                [OP_SILU_GRAD] = MAP_SILU_GRAD,
                                                [OP_TANH] = MAP_TANH,
                                                [OP_TANH_GRAD] = MAP_TANH_GRAD,
                                                [OP_SWIGLU] = MAP_SWIGLU,
                                                [OP_GELU] = MAP_GELU,
                                                [OP_GELU_GRAD] = MAP_GELU_GRAD};
  if (op_attr(o, "approximate") && op_string_is(o, "approximate", "tanh"))
    return o->kind == OP_GELU ? MAP_GELU_TANH : MAP_GELU_TANH_GRAD;
  return kinds[o->kind];
}

typedef struct binary_settings {
  pieces elements;
  walk walk;
  map_kind kind;
  dtype element;
} binary_settings;

static void combine_integers(const work *w, int64_t position, walk_run run) {
  const binary_settings *s = w->settings;
  walk_axis inner = walk_innermost(&s->walk);
  for (int64_t i = 0; i < run.length; i++) {
    uint64_t a = (uint64_t)load_integer(w->data[0], s->element, run.offsets[0] + i * inner.strides[0]);
    uint64_t b = (uint64_t)load_integer(w->data[1], s->element, run.offsets[1] + i * inner.strides[1]);
    uint64_t wrapped = s->kind == MAP_ADD ? a + b : s->kind == MAP_SUB ? a - b : a * b;
    store_integer(w->data[2], s->element, position + i, (int64_t)wrapped);
  }
}

static void binary_item(const work *w, int64_t item) {
  const binary_settings *s = w->settings;
  walk_axis inner = walk_innermost(&s->walk);
  for (int64_t at = piece_start(s->elements, item), end = piece_end(s->elements, item); at < end;) {
    walk_run run = walk_run_at(&s->walk, at, end);
    if (is_computed_real(s->element))
      w->routines->map(s->kind, reals_at(w, 2, at),
                       (map_argument){reals_at(w, 0, run.offsets[0]), !inner.strides[0]},
                       (map_argument){reals_at(w, 1, run.offsets[1]), !inner.strides[1]}, run.length);
    else
      combine_integers(w, at, run);
    at += run.length;
  }
}

kernel cpu_binary(cpu_device *d, const module *m, const op *o) {
  const type *y = result_type(m, o, 0);
  binary_settings s = {result_pieces(m, o),
                       walk_broadcasting(d->base.arena, y, arg_type(m, o, 0), arg_type(m, o, 1)),
                       map_kind_of(o), y->dtype};
  return cpu_item_kernel(d, binary_item, piece_count(s.elements), &s, sizeof s);
}

typedef struct scale_settings {
  pieces elements;
  float by;
} scale_settings;

static void scale_item(const work *w, int64_t item) {
  const scale_settings *s = w->settings;
  int64_t at = piece_start(s->elements, item);
  w->routines->map(MAP_MUL, reals_at(w, 1, at), (map_argument){reals_at(w, 0, at), false},
                   (map_argument){as_reals(&s->by), true}, piece_size(s->elements, item));
}

kernel cpu_scale(cpu_device *d, const module *m, const op *o) {
  scale_settings s = {result_pieces(m, o), (float)op_float(o, "by")};
  return cpu_item_kernel(d, scale_item, piece_count(s.elements), &s, sizeof s);
}

typedef struct activation_settings {
  pieces elements;
  map_kind kind;
  int arguments;
} activation_settings;

static void activation_item(const work *w, int64_t item) {
  const activation_settings *s = w->settings;
  int64_t at = piece_start(s->elements, item);
  w->routines->map(s->kind, reals_at(w, s->arguments, at), (map_argument){reals_at(w, 0, at), false},
                   (map_argument){reals_at(w, s->arguments - 1, at), false}, piece_size(s->elements, item));
}

kernel cpu_activation(cpu_device *d, const module *m, const op *o) {
  activation_settings s = {result_pieces(m, o), map_kind_of(o), o->arg_count};
  return cpu_item_kernel(d, activation_item, piece_count(s.elements), &s, sizeof s);
}

static void swiglu_grad_item(const work *w, int64_t item) {
  const pieces *elements = w->settings;
  reals buffers[5];
  for (int i = 0; i < 5; i++) buffers[i] = reals_at(w, i, piece_start(*elements, item));
  w->routines->swiglu_grad(buffers, piece_size(*elements, item));
}

kernel cpu_swiglu_grad(cpu_device *d, const module *m, const op *o) {
  pieces elements = result_pieces(m, o);
  return cpu_item_kernel(d, swiglu_grad_item, piece_count(elements), &elements, sizeof elements);
}

/* Toward zero, stopping at the ends of the type's range. NaN gives 0, but is true. */
static int64_t integer_from_float(float x, dtype to) {
  static const int64_t least[DTYPE_OTHER + 1] = {
      [DTYPE_I8] = INT8_MIN, [DTYPE_I32] = INT32_MIN, [DTYPE_I64] = INT64_MIN};
  static const int64_t most[DTYPE_OTHER + 1] = {
      [DTYPE_U8] = UINT8_MAX, [DTYPE_I8] = INT8_MAX, [DTYPE_I32] = INT32_MAX, [DTYPE_I64] = INT64_MAX};
  if (to == DTYPE_BOOL) return x != 0;
  if (isnan(x)) return 0;
  return x <= (float)least[to] ? least[to] : x >= (float)most[to] ? most[to] : (int64_t)x;
}

typedef struct cast_settings {
  pieces elements;
  dtype from, to;
} cast_settings;

static void cast_item(const work *w, int64_t item) {
  const cast_settings s = *(const cast_settings *)w->settings;
  for (int64_t i = piece_start(s.elements, item), end = piece_end(s.elements, item); i < end; i++)
    store_integer(w->data[1], s.to, i,
                  is_computed_real(s.from) ? integer_from_float(real_at(reals_at(w, 0, 0), i), s.to)
                                           : load_integer(w->data[0], s.from, i));
}

static void convert_item(const work *w, int64_t item) {
  pieces elements = ((const cast_settings *)w->settings)->elements;
  int64_t at = piece_start(elements, item);
  copy_reals(w, reals_at(w, 1, at), reals_at(w, 0, at), piece_size(elements, item));
}

static bool run_conversion(const void *settings, const kernel_call *call) {
  cpu_for_each(call, settings, convert_item, piece_count(((const cast_settings *)settings)->elements));
  return true;
}

static bool run_round_once(const void *settings, const kernel_call *call) {
  return call->accumulate || run_conversion(settings, call);
}

kernel cpu_cast(cpu_device *d, const module *m, const op *o) {
  const type *y = written_type(m, o);
  cast_settings s = {pieces_of(type_count(y), 1), arg_type(m, o, 0)->dtype, y->dtype};
  if (s.from == s.to) return cpu_copy(d, m, o);
  if (is_computed_real(s.from) && is_computed_real(s.to))
    return cpu_kernel(d, o->kind == OP_ROUND_ONCE ? run_round_once : run_conversion, &s, sizeof s);
  return cpu_item_kernel(d, cast_item, piece_count(s.elements), &s, sizeof s);
}

typedef struct dropout_settings {
  pieces elements;
  dropout_rule rule;
  uint64_t name;
} dropout_settings;

static void dropout_item(const work *w, int64_t item) {
  const dropout_settings *s = w->settings;
  int64_t at = piece_start(s->elements, item);
  w->routines->dropout(reals_at(w, 1, at), reals_at(w, 0, at), piece_size(s->elements, item), s->rule,
                       random_stream_of(w->call->seed, w->call->step, w->call->micro_batch, s->name), at);
}

kernel cpu_dropout(cpu_device *d, const module *m, const op *o) {
  const char *key = op_attr(o, "key") ? op_string(o, "key") : m->values[o->first_result].name;
  dropout_settings s = {result_pieces(m, o), dropout_rule_of(op_float(o, "p")), name_hash(key, strlen(key))};
  return cpu_item_kernel(d, dropout_item, piece_count(s.elements), &s, sizeof s);
}
