/* Attention and its gradients, a head of a sequence to an item; and the rotary embedding. */
#include "runtime/cpu/kernels.h"

typedef struct attention_settings {
  attention_shape shape;
  op_kind kind;
} attention_settings;

/* Where heads share their keys, each leaves its own dk and dv in the shared workspace, to be added up. */
static bool shares_keys(const attention_settings *s) {
  return s->kind == OP_ATTENTION_GRAD && s->shape.key_heads < s->shape.heads;
}
static int64_t own_gradient_floats(const attention_shape *s) {
  return s->batch * s->keys * s->heads * s->depth;
}

static void place_gradients(const work *w, attention_head *h, int64_t sequence, int64_t head) {
  const attention_settings *settings = w->settings;
  const attention_shape *s = h->shape;
  if (settings->kind == OP_ATTENTION_GRAD_BIAS) {
    h->dbias = reals_at(w, s->result, (sequence * s->heads + head) * s->queries * s->keys);
    return;
  }
  h->dq = reals_at(w, s->result, (sequence * s->queries * s->heads + head) * s->depth);
  bool is_part = shares_keys(settings);
  int64_t at =
      (is_part ? (sequence * s->heads + head) * s->keys : sequence * s->keys * s->heads + head) * s->depth;
  h->dk_stride = is_part ? s->depth : s->heads * s->depth;
  h->dk = is_part ? as_reals((float *)w->shared + at) : reals_at(w, s->result + 1, at);
  h->dv = is_part ? reals_from(h->dk, own_gradient_floats(s)) : reals_at(w, s->result + 2, at);
}

static void attention_item(const work *w, int64_t item) {
  const attention_shape *s = &((const attention_settings *)w->settings)->shape;
  int64_t sequence = item / s->heads, head = item % s->heads;
  int64_t query = (sequence * s->queries * s->heads + head) * s->depth;
  int64_t key = (sequence * s->keys * s->key_heads + head / (s->heads / s->key_heads)) * s->depth;
  attention_head h = {.shape = s,
                      .q = reals_at(w, s->q, query),
                      .k = reals_at(w, s->q + 1, key),
                      .v = reals_at(w, s->q + 2, key),
                      .y = reals_at(w, s->q ? 0 : s->result, query)};
  if (s->padding) h.padding = (const uint8_t *)w->data[s->padding] + sequence * s->keys;
  if (s->documents)
    h.documents = (const char *)w->data[s->documents] + sequence * s->keys * dtype_size(s->document_type);
  if (s->bias) h.bias = reals_at(w, s->bias, sequence * s->bias_strides[0] + head * s->bias_strides[1]);
  if (s->drops) {
    h.stream = random_stream_of(w->call->seed, w->call->step, w->call->micro_batch, s->stream.name);
    h.first_draw = first_attention_draw(s, w->data, sequence, head);
  }
  if (s->q) place_gradients(w, &h, sequence, head);
  const word_routines *words = cpu_of(w->call->device)->words;
  (s->q ? words->attention_grad : words->attention)(&h, w->scratch);
}

/* dk or dv of one head of keys. */
static void add_group_item(const work *w, int64_t item) {
  const attention_shape *s = &((const attention_settings *)w->settings)->shape;
  int64_t group = s->heads / s->key_heads, size = s->keys * s->depth, head = item / 2;
  reals sum = as_reals((float *)w->shared + item % 2 * own_gradient_floats(s) + head * group * size);
  for (int64_t i = 1; i < group; i++) w->routines->add_scaled(sum, reals_from(sum, i * size), 1, size);
  int64_t first = head / s->key_heads * s->keys * s->key_heads + head % s->key_heads;
  for (int64_t key = 0; key < s->keys; key++)
    copy_reals(w, reals_at(w, s->result + 1 + (int)(item % 2), (first + key * s->key_heads) * s->depth),
               reals_from(sum, key * s->depth), s->depth);
}

static bool run_attention(const void *settings, const kernel_call *call) {
  const attention_settings *s = settings;
  cpu_for_each(call, s, attention_item, s->shape.batch * s->shape.heads);
  if (shares_keys(s)) cpu_for_each(call, s, add_group_item, 2 * s->shape.batch * s->shape.key_heads);
  return true;
}

kernel cpu_attention(cpu_device *d, const module *m, const op *o) {
  attention_settings s = {describe_attention(m, o), o->kind};
  if ((double)s.shape.keys * (double)(s.shape.batch * s.shape.heads * s.shape.depth) >
      (double)MAX_TENSOR_BYTES)
    cpu_reserve(d, INT64_MAX, 0);
  cpu_reserve(d, shares_keys(&s) ? 2 * own_gradient_floats(&s.shape) * (int64_t)sizeof(float) : 0,
              attention_scratch_floats(&s.shape) * (int64_t)sizeof(float));
  return cpu_kernel(d, run_attention, &s, sizeof s);
}

typedef struct rotary_settings {
  rotary_row row;
  pieces rows;
  int64_t table_rows;
} rotary_settings;

static void rotary_item(const work *w, int64_t item) {
  const rotary_settings *s = w->settings;
  for (int64_t row = piece_start(s->rows, item); row < piece_end(s->rows, item); row++) {
    int64_t at = row * s->row.heads * s->row.depth, angles = row % s->table_rows * s->row.turned;
    w->routines->rotate(&s->row, (reals[]){reals_at(w, 0, at), reals_at(w, 1, angles), reals_at(w, 2, angles),
                                           reals_at(w, 3, at)});
  }
}

kernel cpu_rotary(cpu_device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0), *table = arg_type(m, o, 1);
  int64_t heads = op_int(o, "heads");
  rotary_settings s = {{heads, last_dim(x) / heads, last_dim(table), op_bool(o, "transposed")},
                       pieces_of(row_count(x), last_dim(x)),
                       row_count(table)};
  return cpu_item_kernel(d, rotary_item, piece_count(s.rows), &s, sizeof s);
}
