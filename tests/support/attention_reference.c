/* Attention and the rotary embedding, one score at a time. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "runtime/device/philox.h"
#include "tests/support/kernel_suite.h"

typedef struct problem {
  const op *o;
  const tensor *q, *k, *v, *dy, *results, *padding, *documents, *bias, *numbers;
  int64_t heads, queries, keys, depth;
  random_stream stream;
  double *weights, *kept, *slopes, *cap_slopes; /* for each key */
} problem;

static long double *row_of(const problem *p, const tensor *t, const int64_t *at, int64_t time) {
  int64_t width = t->type->dims[2], own_heads = width / p->depth;
  return t->at + (at[0] * t->type->dims[1] + time) * width + at[1] * own_heads / p->heads * p->depth;
}

static double dot(const problem *p, const long double *a, const long double *b) {
  double sum = 0;
  for (int64_t i = 0; i < p->depth; i++) sum += (double)a[i] * (double)b[i];
  return sum;
}

static double scale_of(const problem *p) {
  return op_attr(p->o, "scale") ? op_float(p->o, "scale") : 1 / sqrt((double)p->depth);
}

/* `at` is the sequence, the head, the query and the key. */
static double score(const problem *p, const int64_t *at) {
  int64_t window = op_int(p->o, "window"), first = at[0] * p->keys, place = 0;
  if ((op_bool(p->o, "causal") && at[3] > at[2]) || (window && llabs(at[3] - at[2]) >= window))
    return -INFINITY;
  if (p->padding && p->padding->at[first + at[3]] == 0) return -INFINITY;
  if (p->documents && p->documents->at[first + at[3]] != p->documents->at[first + at[2]]) return -INFINITY;
  double s = scale_of(p) * dot(p, row_of(p, p->q, at, at[2]), row_of(p, p->k, at, at[3])),
         cap = op_float(p->o, "soft_cap");
  p->cap_slopes[at[3]] = cap > 0 ? pow(cosh(s / cap), -2) : 1;
  if (cap > 0) s = cap * tanh(s / cap);
  for (int axis = 0; p->bias && axis < p->bias->type->rank; axis++)
    place =
        place * p->bias->type->dims[axis] + at[axis + 4 - p->bias->type->rank] % p->bias->type->dims[axis];
  return p->bias ? s + (double)p->bias->at[place] : s;
}

static double kept(const problem *p, const int64_t *at) {
  if (!op_attr(p->o, "dropout")) return 1;
  int64_t head = p->numbers ? (int64_t)p->numbers->at[at[1]] : at[1];
  int64_t draw =
      ((head * p->q->type->dims[0] + at[0]) * p->keys + at[3]) * ((p->queries + 3) / 4 * 4) + at[2];
  return dropout_apply(dropout_rule_of(op_float(p->o, "dropout")), random_word(p->stream, (uint64_t)draw), 1);
}

static void add_row(const problem *p, long double *to, const long double *from, double factor) {
  for (int64_t i = 0; factor != 0 && i < p->depth; i++) to[i] += factor * from[i];
}

static void attend(const problem *p, int64_t *at) {
  double peak = -1e300, total = 0, mean = 0;
  for (at[3] = 0; at[3] < p->keys; at[3]++) peak = fmax(peak, p->weights[at[3]] = score(p, at));
  for (int64_t j = 0; j < p->keys; j++) total += p->weights[j] = exp(p->weights[j] - peak);
  for (int64_t j = 0; total > 0 && j < p->keys; j++) {
    at[3] = j;
    p->weights[j] /= total;
    p->kept[j] = kept(p, at);
    if (!p->dy)
      add_row(p, row_of(p, p->results, at, at[2]), row_of(p, p->v, at, j), p->weights[j] * p->kept[j]);
    if (p->dy) p->slopes[j] = p->kept[j] * dot(p, row_of(p, p->dy, at, at[2]), row_of(p, p->v, at, j));
    mean += p->weights[j] * p->slopes[j];
  }
  for (int64_t j = 0; p->dy && total > 0 && j < p->keys; j++) {
    double slope = p->weights[j] * (p->slopes[j] - mean);
    if (p->o->kind == OP_ATTENTION_GRAD_BIAS) {
      p->results->at[((at[0] * p->heads + at[1]) * p->queries + at[2]) * p->keys + j] = slope;
      continue;
    }
    slope *= scale_of(p) * p->cap_slopes[j];
    add_row(p, row_of(p, &p->results[0], at, at[2]), row_of(p, p->k, at, j), slope);
    add_row(p, row_of(p, &p->results[1], at, j), row_of(p, p->q, at, at[2]), slope);
    add_row(p, row_of(p, &p->results[2], at, j), row_of(p, p->dy, at, at[2]), p->weights[j] * p->kept[j]);
  }
}

void reference_attention(arena *a, const module *m, const op *o, const kernel_call *call, const tensor *t) {
  const tensor *q = &t[o->kind != OP_ATTENTION];
  problem p = {.o = o,
               .q = q,
               .k = q + 1,
               .v = q + 2,
               .dy = q == t ? NULL : t,
               .results = t + o->arg_count,
               .heads = op_int(o, "heads"),
               .queries = q->type->dims[1],
               .keys = q[1].type->dims[1]};
  p.depth = q->type->dims[2] / p.heads;
  for (const tensor *extra = q + 3; extra < p.results; extra++) {
    if (dtype_is_float(extra->type->dtype))
      p.bias = extra;
    else
      *(extra->type->dtype == DTYPE_BOOL ? &p.padding
        : extra->type->rank == 1         ? &p.numbers
                                         : &p.documents) = extra;
  }
  const char *key = op_attr(o, "key") ? op_string(o, "key") : m->values[o->first_result].name;
  p.stream = random_stream_of(call->seed, call->step, call->micro_batch, name_hash(key, strlen(key)));
  p.weights = arena_alloc(a, 4 * (size_t)p.keys + 1, sizeof(double));
  p.kept = p.weights + p.keys;
  p.slopes = p.kept + p.keys;
  p.cap_slopes = p.slopes + p.keys;
  for (int64_t i = 0; i < q->type->dims[0] * p.heads * p.queries; i++)
    attend(&p, (int64_t[]){i / p.queries / p.heads, i / p.queries % p.heads, i % p.queries, 0});
}

void reference_rotary(const op *o, const tensor *t) {
  int64_t width = t->type->dims[2], depth = width / op_int(o, "heads"),
          turned = t[1].type->dims[t[1].type->rank - 1];
  for (int64_t i = 0; i < t->count; i++) {
    int64_t place = i % depth, angle = i / width * turned % t[1].count + place;
    t[3].at[i] += t[0].at[i] * (place < turned ? t[1].at[angle] : 1);
    if (place >= turned) continue;
    int64_t partner = place < turned / 2 ? i + turned / 2 : i - turned / 2;
    long double sine = place < turned / 2 ? -t[2].at[angle] : t[2].at[angle];
    if (op_bool(o, "transposed"))
      t[3].at[partner] += sine * t[0].at[i];
    else
      t[3].at[i] += sine * t[0].at[partner];
  }
}
