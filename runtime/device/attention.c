#include "runtime/device/attention.h"

#include <math.h>

#include "ir/base/name_map.h"
#include "ir/ops/geometry.h"

static void describe_extra(attention_shape *s, const type *t, int buffer) {
  int *buffers[EXTRA_COUNT] = {[EXTRA_PADDING] = &s->padding,
                               [EXTRA_DOCUMENTS] = &s->documents,
                               [EXTRA_BIAS] = &s->bias,
                               [EXTRA_HEADS] = &s->numbers};
  *buffers[attention_extra_of(t)] = buffer;
  if (buffer == s->documents) s->document_type = t->dtype;
  for (int axis = 0; buffer == s->bias && axis < t->rank; axis++)
    s->bias_strides[axis + 4 - t->rank] = t->dims[axis] == 1 ? 0 : type_extent(t, axis + 1, t->rank);
}

attention_shape describe_attention(const module *m, const op *o) {
  attention_shape s = {.heads = op_int(o, "heads"), .q = o->kind != OP_ATTENTION, .result = o->arg_count};
  const type *q = arg_type(m, o, s.q), *k = arg_type(m, o, s.q + 1);
  s.batch = q->dims[0];
  s.queries = q->dims[1];
  s.keys = k->dims[1];
  s.depth = q->dims[2] / s.heads;
  s.key_heads = s.depth ? k->dims[2] / s.depth : s.heads;
  s.behind = op_int(o, "window") ? op_int(o, "window") - 1 : s.queries + s.keys;
  s.ahead = op_bool(o, "causal") ? 0 : s.behind;
  s.scale = (float)(op_attr(o, "scale") ? op_float(o, "scale") : 1 / sqrt((double)s.depth));
  s.soft_cap = (float)op_float(o, "soft_cap");
  s.rounds = !s.q && result_type(m, o, 0)->dtype == DTYPE_BF16;
  for (int i = 0; i < s.q + 3; i++) s.rounds |= arg_type(m, o, i)->dtype == DTYPE_BF16;
  for (int i = s.q + 3; i < o->arg_count; i++) describe_extra(&s, arg_type(m, o, i), i);
  const char *key = op_attr(o, "key") ? op_string(o, "key") : m->values[o->first_result].name;
  s.drops = op_float(o, "dropout") > 0;
  s.rule = dropout_rule_of(op_float(o, "dropout"));
  s.stream.name = name_hash(key, strlen(key));
  return s;
}
