/* The program is written as text, in the form that `pipesplit opt` prints, and then read like any other.
 * A value is named after the module that makes it, and a parameter as in the model's files. */
#include "grammar/models/model_program.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "grammar/models/model_support.h"
#include "grammar/text/program_reader.h"
#include "ir/base/file.h"

enum { USUAL_SEQUENCE = 1024 };

typedef const char *name;

typedef struct author {
  arena *arena;
  writer out;
  const model_config *c;
  const activation *activation;
  int64_t rows, time, capacity;
  bool spreads_experts;
  name chosen,
      scored; /* for the router's loss: each expert's tokens and scores, summed over the layers so far */
} author;

static name within(const author *w, name scope, const char *part) {
  return arena_format(w->arena, "%s.%s", scope, part);
}

static const char *number(const author *w, double x) {
  writer text = {.arena = w->arena};
  write_double(&text, x);
  return writer_text(&text);
}

/* Writes "%result = ..." and returns the result. In `format`, `$` stands for the sigil of a value. */
PRINTF_LIKE(3) static name define(author *w, name result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = arena_vformat(w->arena, format, arguments);
  va_end(arguments);
  for (char *at = text; (at = strchr(at, '$'));) *at = '%';
  write_format(&w->out, "%%%s = %s\n", result, text);
  return result;
}

static name add_dropout(author *w, name x, double p) {
  return p > 0 ? define(w, within(w, x, "dropped"), "dropout($%s) {p = %s}", x, number(w, p)) : x;
}

/* `marks` are more attributes, each after a comma. */
static name add_matrix(author *w, name result, int64_t rows, int64_t columns, double std, const char *marks) {
  return define(w, result, "param {std = %s%s} : f32[%" PRId64 ", %" PRId64 "]", number(w, std), marks, rows,
                columns);
}

static name add_vector(author *w, name result, int64_t length, const char *init, const char *marks) {
  return define(w, result, "param {init = \"%s\"%s} : f32[%" PRId64 "]", init, marks, length);
}

static name add_norm(author *w, name scope, name x, int64_t width) {
  name weight = add_vector(w, within(w, scope, "weight"), width, "ones", "");
  const char *eps = number(w, w->c->norm_epsilon);
  if (!w->c->has_norm_bias) return define(w, scope, "rms_norm($%s, $%s) {eps = %s}", x, weight, eps);
  name bias = add_vector(w, within(w, scope, "bias"), width, "zeros", "");
  return define(w, scope, "layer_norm($%s, $%s, $%s) {eps = %s}", x, weight, bias, eps);
}

/* The first product of attention or an MLP is divided by its outputs, and the last by its inputs. */
typedef enum division { BY_OUTPUT, BY_INPUT } division;

static name add_linear(author *w, name scope, name x, int64_t in, int64_t out, division by, bool has_bias) {
  name weight = add_matrix(w, within(w, scope, "weight"), out, in, w->c->initializer_range,
                           by == BY_OUTPUT ? ", shard = 0" : ", shard = 1");
  if (!has_bias) return define(w, scope, "linear($%s, $%s)", x, weight);
  name bias = add_vector(w, within(w, scope, "bias"), out, "zeros", by == BY_OUTPUT ? ", shard = 0" : "");
  return define(w, scope, "linear($%s, $%s, $%s)", x, weight, bias);
}

/* `joined` is the module whose tensors hold these columns from `start` on; or NULL. */
static const char *stored_marks(const author *w, name joined, const char *part, int64_t start) {
  return joined
             ? arena_format(w->arena, ", stored_in = \"%s.%s\", stored_from = %" PRId64, joined, part, start)
             : "";
}

/* GPT-2's weights are [in, out]. Those that end a residual branch start smaller. */
static name add_conv(author *w, name scope, name x, int64_t in, int64_t out, division by, name joined,
                     int64_t start) {
  double std = w->c->initializer_range / (by == BY_INPUT ? sqrt(2.0 * w->c->layers) : 1);
  name weight = add_matrix(
      w, within(w, scope, "weight"), in, out, std,
      arena_format(w->arena, ", shard = %d%s", by == BY_OUTPUT, stored_marks(w, joined, "weight", start)));
  name product = define(w, within(w, scope, "product"), "matmul($%s, $%s)", x, weight);
  name bias = add_vector(
      w, within(w, scope, "bias"), out, "zeros",
      by == BY_OUTPUT ? arena_format(w->arena, ", shard = 0%s", stored_marks(w, joined, "bias", start)) : "");
  return define(w, scope, "add($%s, $%s)", product, bias);
}

static name add_attention(author *w, name scope, const name qkv[3], int layer) {
  const model_config *c = w->c;
  writer extras = {.arena = w->arena};
  double scale =
      (c->scales_by_depth ? 1 / sqrt((double)c->head_size) : 1) / (c->scales_by_layer ? layer + 1 : 1);
  if (!c->scales_by_depth || c->scales_by_layer) write_format(&extras, ", scale = %s", number(w, scale));
  if (c->windows[layer] && c->windows[layer] < w->time)
    write_format(&extras, ", window = %" PRId64, c->windows[layer]);
  if (c->attention_dropout > 0) write_format(&extras, ", dropout = %s", number(w, c->attention_dropout));
  return define(w, scope, "attention($%s, $%s, $%s) {heads = %" PRId64 ", causal = true%s}", qkv[0], qkv[1],
                qkv[2], c->heads, writer_text(&extras));
}

static name add_activation(author *w, name scope, name x) {
  return define(w, within(w, scope, "act"), "%s($%s)%s", w->activation->op, x, w->activation->attributes);
}

static name add_residual(author *w, name result, name x, name branch) {
  return define(w, result, "add($%s, $%s)", x, add_dropout(w, branch, w->c->residual_dropout));
}

/* Queries, keys and values are a parameter each, so that --tp can divide each by heads. */
static name add_gpt2_layer(author *w, name x, int layer) {
  static const char *const parts[] = {"q", "k", "v"};
  int64_t hidden = w->c->hidden, inner = w->c->intermediate;
  name scope = arena_format(w->arena, "transformer.h.%d", layer), attn = within(w, scope, "attn"), qkv[3];
  name h = add_norm(w, within(w, scope, "ln_1"), x, hidden), joined = within(w, attn, "c_attn");
  for (int i = 0; i < 3; i++)
    qkv[i] = add_conv(w, within(w, joined, parts[i]), h, hidden, hidden, BY_OUTPUT, joined, i * hidden);
  h = add_conv(w, within(w, attn, "c_proj"), add_attention(w, attn, qkv, layer), hidden, hidden, BY_INPUT,
               NULL, 0);
  x = add_residual(w, within(w, scope, "attended"), x, h);
  name mlp = within(w, scope, "mlp");
  h = add_norm(w, within(w, scope, "ln_2"), x, hidden);
  h = add_activation(w, mlp, add_conv(w, within(w, mlp, "c_fc"), h, hidden, inner, BY_OUTPUT, NULL, 0));
  return add_residual(w, scope, x,
                      add_conv(w, within(w, mlp, "c_proj"), h, inner, hidden, BY_INPUT, NULL, 0));
}

/* Queries or keys; `letter` is "q" or "k". */
static name add_rotated(author *w, name attn, const char *letter, name x, int64_t heads) {
  const model_config *c = w->c;
  name scope = within(w, attn, letter);
  x = add_linear(w, arena_format(w->arena, "%s_proj", scope), x, c->hidden, heads * c->head_size, BY_OUTPUT,
                 c->has_qkv_bias);
  if (c->has_head_norms) {
    x = define(w, within(w, scope, "heads"),
               "reshape($%s) {shape = [%" PRId64 ", %" PRId64 ", %" PRId64 ", -1]}", x, w->rows, w->time,
               heads);
    x = add_norm(w, arena_format(w->arena, "%s_norm", scope), x, c->head_size);
    x = define(w, within(w, scope, "joined"), "reshape($%s) {shape = [%" PRId64 ", %" PRId64 ", -1]}", x,
               w->rows, w->time);
  }
  return define(w, scope, "rotary($%s, $cos, $sin) {heads = %" PRId64 "}", x, heads);
}

static name add_gate(author *w, name scope, name gate, name up) {
  name result = within(w, scope, "gated");
  if (!strcmp(w->activation->op, "silu")) return define(w, result, "swiglu($%s, $%s)", gate, up);
  return define(w, result, "mul($%s, $%s)", add_activation(w, scope, gate), up);
}

static name add_mlp(author *w, name mlp, name x) {
  const model_config *c = w->c;
  name gate =
      add_linear(w, within(w, mlp, "gate_proj"), x, c->hidden, c->intermediate, BY_OUTPUT, c->has_mlp_bias);
  name up =
      add_linear(w, within(w, mlp, "up_proj"), x, c->hidden, c->intermediate, BY_OUTPUT, c->has_mlp_bias);
  return add_linear(w, within(w, mlp, "down_proj"), add_gate(w, mlp, gate, up), c->intermediate, c->hidden,
                    BY_INPUT, c->has_mlp_bias);
}

/* One parameter holds this weight of all the experts. */
static name add_expert_product(author *w, name experts, const char *which, name x, int64_t in, int64_t out,
                               division by) {
  name scope = within(w, experts, which);
  name weight = define(w, within(w, scope, "weight"),
                       "param {std = %s, shard = %d%s, stored_in = \"%s.*.%s.weight\"} : f32[%" PRId64
                       ", %" PRId64 ", %" PRId64 "]",
                       number(w, w->c->initializer_range), by == BY_OUTPUT ? 1 : 2,
                       w->spreads_experts ? ", experts = true" : "", experts, which, w->c->experts, out, in);
  return define(w, scope, "matmul($%s, $%s) {transpose_b = true}", x, weight);
}

static name add_to_tally(author *w, name tally, name each_token) {
  name sum = define(w, within(w, each_token, "sum"), "sum($%s) {axes = [0, 1]}", each_token);
  return tally ? define(w, within(w, each_token, "so_far"), "add($%s, $%s)", tally, sum) : sum;
}

static void tally_routing(author *w, name moe, name scores) {
  name best = within(w, moe, "best"), places = within(w, moe, "places");
  write_format(&w->out, "%%%s, %%%s = topk(%%%s) {k = %" PRId64 "}\n", best, places, scores,
               w->c->experts_per_token);
  name x =
      define(w, within(w, moe, "choices"), "reshape($%s) {shape = [%" PRId64 ", -1, 1]}", places, w->rows);
  x = define(w, within(w, moe, "is_chosen"), "compare($%s, $experts)", x);
  w->chosen = add_to_tally(w, w->chosen, define(w, within(w, moe, "chosen"), "cast($%s) {to = \"f32\"}", x));
  w->scored = add_to_tally(w, w->scored, scores);
}

static name add_experts(author *w, name moe, name x) {
  const model_config *c = w->c;
  name router = add_matrix(w, within(w, moe, "gate.weight"), c->experts, c->hidden, c->initializer_range, "");
  name logits = define(w, within(w, moe, "gate"), "linear($%s, $%s)", x, router);
  name scores = define(w, within(w, moe, "scores"), "softmax($%s)", logits);
  name gates = within(w, moe, "gates"), slots = within(w, moe, "slots"), experts = within(w, moe, "experts");
  write_format(&w->out, "%%%s, %%%s = route(%%%s) {top_k = %" PRId64 ", capacity = %" PRId64 "}\n", gates,
               slots, scores, c->experts_per_token, w->capacity);
  if (c->router_loss > 0) tally_routing(w, moe, scores);
  name sum = define(w, within(w, gates, "sum"), "sum($%s) {axes = [-1], keep = true}", gates);
  if (w->capacity < w->rows * w->time) /* a token may have found no seat at all */
    sum = define(w, within(w, sum, "clamped"), "clamp($%s) {min = 1e-9}", sum);
  gates = define(w, within(w, moe, "shares"), "div($%s, $%s)", gates, sum);
  x = define(w, within(w, moe, "seated"),
             "dispatch($%s, $%s) {experts = %" PRId64 ", capacity = %" PRId64 "}", x, slots, c->experts,
             w->capacity);
  name gate = add_expert_product(w, experts, "w1", x, c->hidden, c->intermediate, BY_OUTPUT);
  name up = add_expert_product(w, experts, "w3", x, c->hidden, c->intermediate, BY_OUTPUT);
  x = add_expert_product(w, experts, "w2", add_gate(w, experts, gate, up), c->intermediate, c->hidden,
                         BY_INPUT);
  return define(w, moe, "combine($%s, $%s, $%s)", x, slots, gates);
}

static name add_llama_layer(author *w, name x, int layer) {
  const model_config *c = w->c;
  name scope = arena_format(w->arena, "model.layers.%d", layer), attn = within(w, scope, "self_attn"), qkv[3];
  name h = add_norm(w, within(w, scope, "input_layernorm"), x, c->hidden);
  qkv[0] = add_rotated(w, attn, "q", h, c->heads);
  qkv[1] = add_rotated(w, attn, "k", h, c->key_heads);
  qkv[2] = add_linear(w, within(w, attn, "v_proj"), h, c->hidden, c->key_heads * c->head_size, BY_OUTPUT,
                      c->has_qkv_bias);
  h = add_linear(w, within(w, attn, "o_proj"), add_attention(w, attn, qkv, layer), c->heads * c->head_size,
                 c->hidden, BY_INPUT, c->has_output_bias);
  x = add_residual(w, within(w, scope, "attended"), x, h);
  h = add_norm(w, within(w, scope, "post_attention_layernorm"), x, c->hidden);
  h = c->experts ? add_experts(w, within(w, scope, "block_sparse_moe"), h)
                 : add_mlp(w, within(w, scope, "mlp"), h);
  return add_residual(w, scope, x, h);
}

static name add_positions(author *w, name x) {
  const model_config *c = w->c;
  define(w, "positions", "iota : i64[%" PRId64 "]", w->time);
  name table = add_matrix(w, "transformer.wpe.weight", c->positions, c->hidden, c->initializer_range, "");
  name positions = define(w, "transformer.wpe", "embedding($%s, $positions)", table);
  return add_dropout(w, define(w, "embedded", "add($%s, $%s)", x, positions), c->embedding_dropout);
}

static void add_rotation(author *w, const char *part) {
  const rope_config *rope = &w->c->rope;
  writer extras = {.arena = w->arena};
  if (rope->factor != 1) write_format(&extras, ", factor = %s", number(w, rope->factor));
  if (rope->original_length)
    write_format(&extras, ", original_length = %" PRId64 ", low_frequency = %s, high_frequency = %s",
                 rope->original_length, number(w, rope->low_frequency), number(w, rope->high_frequency));
  define(w, part, "rotation {part = \"%s\", theta = %s%s} : f32[%" PRId64 ", %" PRId64 "]", part,
         number(w, rope->theta), writer_text(&extras), w->time, w->c->head_size);
}

/* As torch's `padding_idx`: looking that token up gives its row no gradient. */
static name hold_padding(author *w, name x) {
  define(w, "padding", "constant {value = %" PRId64 "} : i64[]", w->c->padding_token);
  define(w, "token_rows", "reshape($tokens) {shape = [%" PRId64 ", %" PRId64 ", 1]}", w->rows, w->time);
  define(w, "is_padding", "compare($token_rows, $padding)");
  return define(w, "embedded", "where($is_padding, $%s, $%s)",
                define(w, within(w, x, "held"), "stop_gradient($%s)", x), x);
}

/* The experts times the sum, over them, of the share of tokens that chose each times its mean score. */
static void add_router_loss(author *w) {
  double tokens = (double)(w->rows * w->time) * w->c->layers;
  define(w, "router_products", "mul($%s, $%s)", w->chosen, w->scored);
  define(w, "router_sum", "sum($router_products)");
  define(w, "router_loss", "scale($router_sum) {by = %s}",
         number(w, w->c->router_loss * (double)w->c->experts / tokens / tokens));
  define(w, "router_count", "constant {value = 1} : f32[]");
}

static void write_model(author *w) {
  const model_config *c = w->c;
  bool is_gpt2 = c->type == MODEL_GPT2;
  define(w, "tokens", "input : i64[%" PRId64 ", %" PRId64 "]", w->rows, w->time);
  define(w, "labels", "input : i64[%" PRId64 ", %" PRId64 "]", w->rows, w->time);
  if (c->router_loss > 0) define(w, "experts", "iota : i64[%" PRId64 "]", c->experts);
  name scope = is_gpt2 ? "transformer.wte" : "model.embed_tokens";
  name table = add_matrix(w, within(w, scope, "weight"), c->vocabulary, c->hidden, c->initializer_range,
                          ", shard = 0");
  name x = define(w, scope, "embedding($%s, $tokens)", table);
  if (c->padding_token >= 0) x = hold_padding(w, x);
  if (c->learns_positions) x = add_positions(w, x);
  for (int i = 0; !c->learns_positions && i < 2; i++) add_rotation(w, i ? "sin" : "cos");
  for (int layer = 0; layer < c->layers; layer++)
    x = (is_gpt2 ? add_gpt2_layer : add_llama_layer)(w, x, layer);
  x = add_norm(w, is_gpt2 ? "transformer.ln_f" : "model.norm", x, c->hidden);
  if (!c->is_tied)
    table = add_matrix(w, "lm_head.weight", c->vocabulary, c->hidden, c->initializer_range, ", shard = 0");
  define(w, "logits", "linear($%s, $%s)", x, table);
  define(w, "total, %count", "cross_entropy($logits, $labels)");
  if (w->chosen) add_router_loss(w);
  write_format(&w->out, "minimize(%%total, %%count%s) {optimizer = \"adamw\", lr = 5e-5}\n",
               w->chosen ? ", %router_loss, %router_count" : "");
}

/* With a seat for every token, as by default, none is ever dropped. */
static int64_t capacity_for(const author *w, double factor) {
  double tokens = (double)(w->rows * w->time);
  if (factor > 0)
    tokens = fmin(tokens, ceil(factor * tokens * (double)w->c->experts_per_token / (double)w->c->experts));
  return (int64_t)fmax(tokens, 2); /* experts travel along an axis, which a size of 1 would broadcast */
}

module *program_of_config(arena *store, const model_config *c, const ps_layout *layout) {
  arena *scratch = arena_new(store);
  require_supported_model(c, layout);
  author w = {.arena = scratch, .out.arena = scratch, .c = c, .activation = model_activation(c)};
  w.rows = layout->micro_batch_size ? layout->micro_batch_size : 1;
  w.time = layout->sequence                ? layout->sequence
           : c->positions < USUAL_SEQUENCE ? c->positions
                                           : USUAL_SEQUENCE;
  if (c->experts) w.capacity = capacity_for(&w, layout->capacity_factor);
  w.spreads_experts = c->experts > 1 && (layout->ep || !layout->dp || c->experts % layout->dp == 0);
  write_model(&w);
  const char *title = arena_format(scratch, "%s (as a program)", c->document->source->name);
  module *m = read_native_program(store, source_from_bytes(store, title, w.out.bytes, w.out.length));
  arena_free(scratch);
  return m;
}

module *model_program(arena *store, const model_files *files, const ps_layout *layout) {
  arena *scratch = arena_new(store);
  module *m = program_of_config(store, model_config_of(json_parse(scratch, files->config)), layout);
  arena_free(scratch);
  m->model = files;
  m->model_ops = m->op_count;
  return m;
}
