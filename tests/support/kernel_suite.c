#include "tests/support/kernel_suite.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/base/memory_map.h"
#include "ir/base/name_map.h"
#include "runtime/device/philox.h"
#include "runtime/device/scalars.h"
#include "tests/support/support.h"

/* As a float the guard is NaN, so reading past a buffer spoils the result as surely as writing shows. */
enum { GUARD_BYTES = 256, GUARD = 0xff, MOST_BUFFERS = 12 };

/* With `state`, the op is in the form that adds to a state of that type. */
static module *expand(arena *a, const char *text, const type *state) {
  const char *open = text + strcspn(text, "( "), *rest = open, *head = "", *args = "", *results = "";
  for (int i = 0; *rest == '(' || *rest == ','; i++) {
    const char *end = strchr(rest, ']') + 1;
    head = arena_format(a, "%s%%a%d = state : %.*s\n", head, i, (int)(end - rest - 1), rest + 1);
    args = arena_format(a, "%s%s%%a%d", args, i ? ", " : "", i);
    rest = end;
  }
  rest += *rest == ')';
  if (state)
    return parse_text(
        a, arena_format(a, "%s%%sum = state : %s\n%.*s(%s, %%sum)%.*s\n", head, describe_type(a, state),
                        (int)(open - text), text, args, (int)strcspn(rest, ":"), rest));
  for (int i = op_info_of(op_kind_named(text, (size_t)(open - text)))->results; i > 0; i--)
    results = arena_format(a, "%%y%d%s%s", i - 1, results[0] ? ", " : " = ", results);
  if (args[0]) args = arena_format(a, "(%s)", args);
  return parse_text(a,
                    arena_format(a, "%s%s%.*s%s%s\n", head, results, (int)(open - text), text, args, rest));
}

module *kernel_module(arena *a, const char *text) { return expand(a, text, NULL); }

tensor tensor_of(arena *a, const type *t) {
  /* An arena aligns to less than a long double may need. */
  char *room = arena_alloc(a, type_count(t) + 1, sizeof(long double));
  return (tensor){t, type_count(t), (long double *)(room + -(uintptr_t)room % sizeof(long double))};
}

static long double element_at(const void *buffer, dtype element, int64_t i) {
  switch (element) {
    case DTYPE_BOOL:
    case DTYPE_U8: return ((const uint8_t *)buffer)[i];
    case DTYPE_I8: return ((const int8_t *)buffer)[i];
    case DTYPE_I32: return ((const int32_t *)buffer)[i];
    case DTYPE_I64: return ((const int64_t *)buffer)[i];
    case DTYPE_F32: return ((const float *)buffer)[i];
    case DTYPE_F64: return ((const double *)buffer)[i];
    case DTYPE_BF16: return float_of_bf16(((const uint16_t *)buffer)[i]);
    default: return ((const uint16_t *)buffer)[i];
  }
}

static void draw(const kernel_case *c, void *buffer, const type *t, int which, bool positive) {
  static const float extremes[] = {NAN,      INFINITY, -INFINITY, 0,     -0.0F,  0.99F, -0.99F,
                                   127.5F,   128,      -128.5F,   -129,  255.5F, 256,   0x1p31F,
                                   -0x1p31F, 0x1p63F,  -0x1p63F,  1e30F, -1e30F};
  for (int64_t i = 0, count = type_count(t); i < count; i++) {
    philox_block block = philox(1, (uint64_t)i, (uint64_t)which);
    uint64_t bits = block.words[0] | (uint64_t)block.words[1] << 32;
    double real = c->center + (c->spread ? c->spread : 2) * (block.words[2] / 0x1p31 - 1);
    if (c->extremes) real = extremes[i % (int)(sizeof extremes / sizeof *extremes)];
    if (positive) real = fabs(real);
    if (c->ids) bits = (uint64_t)c->least_id + bits % (uint64_t)(c->ids - c->least_id);
    switch (t->dtype) {
      case DTYPE_F32: ((float *)buffer)[i] = (float)real; break;
      case DTYPE_F64: ((double *)buffer)[i] = real; break;
      case DTYPE_I64: ((uint64_t *)buffer)[i] = bits; break;
      case DTYPE_I32: ((uint32_t *)buffer)[i] = (uint32_t)bits; break;
      case DTYPE_BF16: ((uint16_t *)buffer)[i] = bf16_of_float((float)real); break;
      case DTYPE_F16: ((uint16_t *)buffer)[i] = (uint16_t)bits; break;
      default: ((uint8_t *)buffer)[i] = (uint8_t)(t->dtype == DTYPE_BOOL ? bits & 1 : bits);
    }
  }
}

/* One op's buffers, laid out with guards between them. */
typedef struct bench {
  kernel_trial trial;
  const kernel_case *c;
  const module *m;
  const op *o;
  int count;
  tensor expected[MOST_BUFFERS];
  int64_t offsets[MOST_BUFFERS], bytes;
  bool written[MOST_BUFFERS];
  char *before, *after;
  kernel_call call;
} bench;

static bool is_written(const op *o, int i) {
  if (o->traits & TRAIT_UPDATES) return i == 0 || i >= 4;
  return i >= o->arg_count - op_accumulates(o);
}

static void lay_out(arena *a, bench *b) {
  const op *o = b->o;
  b->count = o->arg_count + o->result_count;
  assert_true(b->count <= MOST_BUFFERS);
  b->bytes = GUARD_BYTES;
  for (int i = 0; i < b->count; i++) {
    const type *t = i < o->arg_count ? arg_type(b->m, o, i) : result_type(b->m, o, i - o->arg_count);
    b->expected[i] = tensor_of(a, t);
    b->written[i] = is_written(o, i);
    b->offsets[i] = b->bytes + b->trial.shift;
    b->bytes = (b->offsets[i] + type_bytes(t) + GUARD_BYTES) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
  }
  b->before = memset(arena_alloc(a, b->bytes, 1), GUARD, b->bytes);
  b->after = arena_alloc(a, b->bytes, 1);
}

static void draw_arguments(bench *b) {
  for (int i = 0; i < b->count && i < b->o->arg_count; i++) {
    if (op_accumulates(b->o) && b->written[i] && !b->call.accumulate) continue;
    tensor *t = &b->expected[i];
    bool squares = (b->o->kind == OP_ADAMW && i == 5) || b->o->kind == OP_GRADIENT_SCALE;
    draw(b->c, b->before + b->offsets[i], t->type, i, squares);
    for (int64_t j = 0; j < t->count; j++)
      t->at[j] = element_at(b->before + b->offsets[i], t->type->dtype, j);
  }
}

typedef struct launch {
  bench *bench;
  kernel kernel;
  char *memory;
} launch;

/* A device may report a kernel's failure at once, or when it is waited for. */
static void run_once(const launch *l) {
  bench *b = l->bench;
  device *d = b->call.device;
  d->table->copy_in(d, l->memory, b->before, (size_t)b->bytes);
  if (!l->kernel.run(l->kernel.settings, &b->call)) fail(d->arena->context, PS_ERROR_RUN, "%s", d->failure);
  d->table->synchronize(d);
  d->table->copy_out(d, b->after, l->memory, (size_t)b->bytes);
}

static void run_twice(arena *a, void *data) {
  bench *b = data;
  const device_table *table = b->trial.table;
  if (!table->supports(b->m, b->o)) fail_msg("%s: not supported", b->c->text);
  device *d = table->open(a, 0, b->trial.threads);
  launch l = {.bench = b, .kernel = table->prepare(d, b->m, b->o)};
  l.memory = table->start(d, b->bytes);
  void **buffers = arena_alloc(a, MOST_BUFFERS, sizeof *buffers);
  for (int i = 0; i < b->count; i++) buffers[i] = l.memory + b->offsets[i];
  b->call.device = d;
  b->call.data = buffers;
  run_once(&l);
  const char *first = arena_copy(a, b->after, b->bytes, 1);
  run_once(&l);
  if (memcmp(first, b->after, b->bytes) != 0) fail_msg("%s: a second run gives other bits", b->c->text);
}

/* Attention rounds its weights, and these others round each partial sum. */
static bool rounds_on_the_way(op_kind kind, dtype result) {
  bool adds = kind == OP_DISPATCH || kind == OP_COMBINE || kind == OP_SCATTER_ADD ||
              kind == OP_EMBEDDING_GRAD || kind == OP_ROUTE_GRAD;
  return (adds && result == DTYPE_BF16) || op_attr_spec(kind, "soft_cap");
}

/* Rounding errors scale with the terms of a sum, not with what is left of it; the largest element stands for
 * those. */
static void compare(const bench *b, int i) {
  const tensor *t = &b->expected[i];
  dtype element = t->type->dtype;
  double share = is_computed_real(element) ? 1e-5 : element == DTYPE_F64 ? 1e-12 : 0, peak = 0.05;
  bool rounds_bias = b->trial.table->streams && b->o->kind == OP_LINEAR && b->o->arg_count == 3; /* cuBLAS */
  if (find_halves(b->m, b->o) && (rounds_bias || rounds_on_the_way(b->o->kind, element))) share = 0.012;
  for (int64_t j = 0; j < t->count && !b->c->extremes; j++)
    if (isfinite(t->at[j])) peak = fmax(peak, fabs((double)t->at[j]));
  for (int64_t j = 0; j < t->count; j++) {
    long double got = element_at(b->after + b->offsets[i], element, j), wanted = t->at[j];
    if (got == wanted || (isnan(got) && isnan(wanted))) continue;
    long double rounding = element == DTYPE_BF16 ? fabsl(wanted) / 256 : 0;
    if (isfinite(wanted) && fabsl(got - wanted) <= rounding + share * fmaxl(peak, fabsl(wanted))) continue;
    fail_msg("%s%s: buffer %d, element %" PRId64 " is %.12Lg, not %.12Lg", b->c->text,
             b->call.accumulate ? ", accumulating" : "", i, j, got, wanted);
  }
}

static uint64_t check_form(arena *a, kernel_trial trial, const kernel_case *c, const module *m,
                           bool accumulate) {
  bench b = {.trial = trial, .c = c, .m = m, .o = &m->ops[m->op_count - 1]};
  b.call =
      (kernel_call){.accumulate = accumulate, .seed = 11, .step = c->step ? c->step : 3, .micro_batch = 5};
  lay_out(a, &b);
  draw_arguments(&b);
  if (c->failure) {
    expect_failure(run_twice, &b, c->failure);
    return 0;
  }
  expect_success(run_twice, &b);
  reference_kernel(a, m, b.o, &b.call, b.expected);
  uint64_t hash = 0;
  for (int i = 0; i < b.count; i++) {
    if (!b.written[i]) continue;
    size_t bytes = (size_t)type_bytes(b.expected[i].type);
    compare(&b, i);
    hash = hash * 31 + name_hash(b.after + b.offsets[i], bytes);
    memcpy(b.before + b.offsets[i], b.after + b.offsets[i], bytes);
  }
  if (memcmp(b.before, b.after, b.bytes) != 0) fail_msg("%s: wrote outside its results", c->text);
  return hash;
}

uint64_t check_kernel(arena *a, kernel_trial trial, const kernel_case *c) {
  arena *own = arena_new(a);
  const module *m = kernel_module(own, c->text);
  const op *o = &m->ops[m->op_count - 1];
  uint64_t hash = check_form(own, trial, c, m, false);
  if (o->traits & TRAIT_ACCUMULATES) {
    const module *adding = expand(own, c->text, result_type(m, o, 0));
    if (check_form(own, trial, c, adding, false) != hash)
      fail_msg("%s: overwriting a state gives other bits than making a result", c->text);
    hash = hash * 31 + check_form(own, trial, c, adding, true);
  }
  arena_free(own);
  return hash;
}

kernel_case in_bf16(arena *a, kernel_case c) {
  op_kind kind = op_kind_named(c.text, strcspn(c.text, "( "));
  bool takes_bf16 =
      (op_rounds(kind) && kind != OP_CLASS_TERMS_GRAD) || kind == OP_CAST || kind == OP_CONSTANT;
  if (!takes_bf16 || strstr(c.text, "bf16") || !strstr(c.text, "f32[") || strstr(c.text, "i64[]"))
    return (kernel_case){0};
  for (const char *at; (at = strstr(c.text, "f32["));)
    c.text = arena_format(a, "%.*sbf16%s", (int)(at - c.text), c.text, at + 3);
  return c;
}

const uint64_t *check_all_kernels(arena *a, kernel_trial trial) {
  bool covered[OP_KIND_COUNT] = {0};
  uint64_t *hashes = arena_alloc(a, kernel_case_count, sizeof *hashes);
  for (int i = 0; i < kernel_case_count; i++) {
    const char *text = kernel_cases[i].text;
    hashes[i] = check_kernel(a, trial, &kernel_cases[i]);
    kernel_case narrow = in_bf16(a, kernel_cases[i]);
    if (narrow.text) hashes[i] = hashes[i] * 31 + check_kernel(a, trial, &narrow);
    covered[op_kind_named(text, strcspn(text, "( "))] = true;
  }
  const unsigned interpreted =
      TRAIT_MESH | TRAIT_NAMED | TRAIT_SENDS | TRAIT_RECEIVES | TRAIT_KEEPS | TRAIT_TAKES;
  for (op_kind kind = OP_OPAQUE + 1; kind < OP_KIND_COUNT; kind++) {
    bool needs_none = (op_info_of(kind)->traits & interpreted) || kind == OP_MINIMIZE || kind == OP_OUTPUT ||
                      kind == OP_REPORT || op_info_of(kind)->decompose;
    if (!needs_none && !covered[kind]) fail_msg("%s has no kernel case", op_info_of(kind)->name);
  }
  return hashes;
}
