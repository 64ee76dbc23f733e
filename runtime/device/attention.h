/* All that a device's kernels know of an attention op or its gradient. It holds no address. */
#ifndef RUNTIME_DEVICE_ATTENTION_H
#define RUNTIME_DEVICE_ATTENTION_H

#include "runtime/device/philox.h"
#include "runtime/device/scalars.h"

typedef struct attention_shape {
  int64_t batch, heads, key_heads, queries, keys, depth; /* depth is one head's width */
  int64_t behind, ahead; /* query i may see the keys from i - behind to i + ahead */
  float scale, soft_cap;
  bool rounds; /* its products take bf16 factors */
  /* Which buffer each is, or 0. The three after `q` are k and v; a gradient op has dy before them. */
  int q, padding, documents, bias, numbers, result;
  dtype document_type;
  int64_t bias_strides[4]; /* by sequence, head, query and key */
  bool drops;
  dropout_rule rule;
  random_stream stream; /* only its name, until a launch */
} attention_shape;

/* Where the dropout words of a head start in the stream. Each key then has a row of attention_draws(s). */
PORTABLE_FUNCTION int64_t attention_draws(const attention_shape *s) { return (s->queries + 3) / 4 * 4; }
PORTABLE_FUNCTION int64_t first_attention_draw(const attention_shape *s, void *const *data, int64_t sequence,
                                               int64_t head) {
  uint64_t number = (uint64_t)(s->numbers ? ((const int64_t *)data[s->numbers])[head] : head);
  return (int64_t)((number * (uint64_t)s->batch + (uint64_t)sequence) * (uint64_t)s->keys *
                       (uint64_t)attention_draws(s) &
                   UINT64_MAX >> 2);
}

struct op;
struct ps_module;

attention_shape describe_attention(const struct ps_module *m, const struct op *o);

#endif
