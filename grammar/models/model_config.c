#include "grammar/models/model_config.h"

#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "ir/base/file.h"

/* With these, no product of sizes that is taken here passes 2^63. */
enum {
  MOST_WIDTH = 1 << 20,
  MOST_HEADS = 1 << 12,
  MOST_LAYERS = 1 << 12,
  MOST_ROWS = 1 << 30,
  MOST_EXPERTS = 1 << 9
};

/* What differs among the types' defaults. 0 key heads are as many as the queries have. */
static const struct {
  const char *name;
  int64_t vocabulary, intermediate, key_heads, positions, window;
  double epsilon, theta;
} defaults[MODEL_TYPE_COUNT] = {
    [MODEL_GPT2] = {"gpt2", 50257, 0, 0, 1024, 0, 1e-5, 0},
    [MODEL_LLAMA] = {"llama", 32000, 11008, 0, 2048, 0, 1e-6, 1e4},
    [MODEL_MISTRAL] = {"mistral", 32000, 14336, 8, 131072, 4096, 1e-6, 1e4},
    [MODEL_QWEN2] = {"qwen2", 151936, 22016, 32, 32768, 4096, 1e-6, 1e4},
    [MODEL_QWEN3] = {"qwen3", 151936, 22016, 32, 32768, 4096, 1e-6, 1e4},
    [MODEL_MIXTRAL] = {"mixtral", 32000, 14336, 8, 131072, 0, 1e-5, 1e6},
};

static bool is_given(const cJSON *item) { return item && !cJSON_IsNull(item); }

/* transformers knows some keys by two names, and the first of these wins. */
static const char *either(const model_config *c, const char *key, const char *other) {
  return config_item(c, key) ? key : other;
}

static int64_t size_or(const model_config *c, const char *key, int64_t absent, int64_t most) {
  return config_item(c, key) ? json_int(c->document, config_item(c, key), 1, most) : absent;
}

static int64_t nullable_size(const model_config *c, const char *key, int64_t absent, int64_t null,
                             int64_t most) {
  return cJSON_IsNull(config_item(c, key)) ? null : size_or(c, key, absent, most);
}

static double number_in(const model_config *c, const cJSON *item, double absent, double least, double most) {
  if (!is_given(item)) return absent;
  double number = json_number(c->document, item);
  if (number < least || number > most)
    json_fail(c->document, item, "\"%s\" must be a number from %g to %g", item->string, least, most);
  return number;
}

static double fraction_or(const model_config *c, const char *key, double absent) {
  return number_in(c, config_item(c, key), absent, 0, 1);
}

static bool flag_or(const model_config *c, const char *key, bool absent) {
  const cJSON *item = config_item(c, key);
  if (item && !cJSON_IsBool(item)) json_fail(c->document, item, "\"%s\" must be true or false", key);
  return item ? cJSON_IsTrue(item) : absent;
}

static const char *string_or(const model_config *c, const cJSON *item, const char *absent) {
  return item ? json_string(c->document, item) : absent;
}

static void need_multiple(const model_config *c, const char *key, int64_t size, const char *part_key,
                          int64_t part) {
  if (size % part == 0) return;
  const cJSON *item = config_item(c, part_key) ? config_item(c, part_key) : config_item(c, key);
  json_fail(c->document, item, "\"%s\" (%" PRId64 "%s) must be a multiple of \"%s\" (%" PRId64 "%s)", key,
            size, config_item(c, key) ? "" : " by default", part_key, part,
            config_item(c, part_key) ? "" : " by default");
}

static model_type read_type(const json_document *document) {
  const cJSON *item = json_need(document, document->root, "model_type");
  const char *name = json_string(document, item);
  for (int type = 0; type < MODEL_TYPE_COUNT; type++)
    if (!strcmp(name, defaults[type].name)) return (model_type)type;
  json_fail(document, item,
            "\"model_type\" is \"%.100s\", but must be gpt2, llama, mistral, qwen2, qwen3 or mixtral; other "
            "models are imported from PyTorch",
            name);
}

static void read_gpt2(model_config *c) {
  const char *hidden = either(c, "hidden_size", "n_embd"),
             *heads = either(c, "num_attention_heads", "n_head");
  c->hidden = size_or(c, hidden, 768, MOST_WIDTH / 4);
  c->heads = c->key_heads = size_or(c, heads, 12, MOST_HEADS);
  need_multiple(c, hidden, c->hidden, heads, c->heads);
  c->head_size = c->hidden / c->heads;
  c->layers = (int)size_or(c, either(c, "num_hidden_layers", "n_layer"), 12, MOST_LAYERS);
  c->positions =
      size_or(c, either(c, "max_position_embeddings", "n_positions"), defaults[c->type].positions, MOST_ROWS);
  c->intermediate = nullable_size(c, "n_inner", 4 * c->hidden, 4 * c->hidden, MOST_WIDTH);
  c->learns_positions = c->has_norm_bias = c->has_qkv_bias = c->has_output_bias = c->has_mlp_bias = true;
  c->activation = string_or(c, config_item(c, "activation_function"), "gelu_new");
  c->norm_epsilon = fraction_or(c, "layer_norm_epsilon", defaults[c->type].epsilon);
  c->attention_dropout = fraction_or(c, "attn_pdrop", 0.1);
  c->residual_dropout = fraction_or(c, "resid_pdrop", 0.1);
  c->embedding_dropout = fraction_or(c, "embd_pdrop", 0.1);
  c->scales_by_depth = flag_or(c, "scale_attn_weights", true);
  c->scales_by_layer = flag_or(c, "scale_attn_by_inverse_layer_idx", false);
}

static double rope_number(const model_config *c, const char *key) {
  const cJSON *item = json_find(c->rope.keys, key);
  if (!item)
    json_fail(c->document, c->rope.keys, "\"%s\" of the type %s needs the key \"%s\"", c->rope.keys->string,
              c->rope.type, key);
  json_number(c->document, item);
  return number_in(c, item, 0, FLT_MIN, FLT_MAX);
}

/* Before version 5, transformers wrote "rope_theta" beside "rope_scaling", and "type" for "rope_type". */
static void read_rope(model_config *c) {
  rope_config *rope = &c->rope;
  const char *const spellings[] = {"rope_parameters", "rope_scaling"};
  for (int i = 0; i < 2; i++) {
    const cJSON *item = config_item(c, spellings[i]);
    if (!is_given(item)) continue;
    if (!cJSON_IsObject(item))
      json_fail(c->document, item, "\"%s\" must be an object, or null", spellings[i]);
    if (item->child) rope->keys = item;
  }
  rope->type = string_or(c, json_find(rope->keys, "rope_type"),
                         string_or(c, json_find(rope->keys, "type"), "default"));
  rope->theta = number_in(c, config_item(c, "rope_theta"), defaults[c->type].theta, FLT_MIN, FLT_MAX);
  rope->theta = number_in(c, json_find(rope->keys, "rope_theta"), rope->theta, FLT_MIN, FLT_MAX);
  bool is_llama3 = !strcmp(rope->type, "llama3");
  rope->factor = is_llama3 || !strcmp(rope->type, "linear") ? rope_number(c, "factor") : 1;
  if (!is_llama3) return;
  rope->low_frequency = rope_number(c, "low_freq_factor");
  rope->high_frequency = rope_number(c, "high_freq_factor");
  if (rope->high_frequency <= rope->low_frequency)
    json_fail(c->document, rope->keys, "in \"%s\", \"high_freq_factor\" must be above \"low_freq_factor\"",
              rope->keys->string);
  const char *key = "original_max_position_embeddings";
  const cJSON *length = json_find(rope->keys, key);
  rope->original_length =
      size_or(c, key, length ? json_int(c->document, length, 1, MOST_ROWS) : c->positions, MOST_ROWS);
}

static void read_heads(model_config *c) {
  c->heads = size_or(c, "num_attention_heads", 32, MOST_HEADS);
  int64_t usual = defaults[c->type].key_heads ? defaults[c->type].key_heads : c->heads;
  c->key_heads = nullable_size(c, "num_key_value_heads", usual, c->heads, MOST_HEADS);
  need_multiple(c, "num_attention_heads", c->heads, "num_key_value_heads", c->key_heads);
  c->head_size = nullable_size(c, "head_dim", c->type == MODEL_QWEN3 ? 128 : 0, 0, MOST_HEADS);
  if (c->head_size) return;
  need_multiple(c, "hidden_size", c->hidden, "num_attention_heads", c->heads);
  c->head_size = c->hidden / c->heads;
}

static void read_experts(model_config *c) {
  const char *key = either(c, "num_experts", "num_local_experts");
  c->experts = size_or(c, key, 8, MOST_EXPERTS);
  c->experts_per_token = size_or(c, "num_experts_per_tok", 2, MOST_EXPERTS);
  if (c->experts_per_token > c->experts)
    json_fail(c->document, config_item(c, either(c, "num_experts_per_tok", key)),
              "\"num_experts_per_tok\" (%" PRId64 ") must be at most \"%s\" (%" PRId64 ")",
              c->experts_per_token, key, c->experts);
  double coefficient = number_in(c, config_item(c, "router_aux_loss_coef"), 0.001, 0, FLT_MAX);
  c->router_loss = flag_or(c, "output_router_logits", false) ? coefficient : 0;
  c->router_jitter = fraction_or(c, "router_jitter_noise", 0);
}

static void read_llama_family(model_config *c) {
  c->hidden = size_or(c, "hidden_size", 4096, MOST_WIDTH / 4);
  c->layers = (int)size_or(c, "num_hidden_layers", 32, MOST_LAYERS);
  c->positions = size_or(c, "max_position_embeddings", defaults[c->type].positions, MOST_ROWS);
  c->intermediate = size_or(c, "intermediate_size", defaults[c->type].intermediate, MOST_WIDTH);
  read_heads(c);
  c->is_gated = c->scales_by_depth = true;
  c->has_output_bias =
      (c->type == MODEL_LLAMA || c->type == MODEL_QWEN3) && flag_or(c, "attention_bias", false);
  c->has_qkv_bias = c->has_output_bias || c->type == MODEL_QWEN2;
  c->has_mlp_bias = c->type == MODEL_LLAMA && flag_or(c, "mlp_bias", false);
  c->has_head_norms = c->type == MODEL_QWEN3;
  c->activation = string_or(c, config_item(c, "hidden_act"), "silu");
  c->norm_epsilon = fraction_or(c, "rms_norm_eps", defaults[c->type].epsilon);
  c->attention_dropout = fraction_or(c, "attention_dropout", 0);
  const cJSON *padding = config_item(c, "pad_token_id");
  /* As in torch, a negative one counts from the end. */
  if (is_given(padding))
    c->padding_token =
        (json_int(c->document, padding, -c->vocabulary, c->vocabulary - 1) + c->vocabulary) % c->vocabulary;
  read_rope(c);
  if (c->type == MODEL_MIXTRAL) read_experts(c);
}

static void read_layer_types(const model_config *c, const cJSON *types, int64_t window, int64_t *windows) {
  if (cJSON_GetArraySize(json_list(c->document, types)) != c->layers)
    json_fail(c->document, types, "\"layer_types\" must have an entry for each of the %d layers", c->layers);
  for (const cJSON *entry = types->child; entry; entry = entry->next) {
    const char *name = cJSON_IsString(entry) ? entry->valuestring : "";
    bool slides = !strcmp(name, "sliding_attention");
    if (!slides && strcmp(name, "full_attention") != 0)
      json_fail(c->document, entry,
                "\"layer_types\" may hold only \"full_attention\" and \"sliding_attention\"");
    if (slides && !window)
      json_fail(c->document, entry, "\"layer_types\" has a sliding layer, which needs \"sliding_window\"%s",
                c->type == MODEL_MISTRAL ? "" : " and \"use_sliding_window\"");
    *windows++ = slides ? window : 0;
  }
}

static const int64_t *read_windows(const model_config *c) {
  int64_t *windows = arena_alloc(c->document->arena, (size_t)c->layers, sizeof *windows);
  if (c->type == MODEL_GPT2 || c->type == MODEL_LLAMA) return windows;
  bool is_qwen = c->type == MODEL_QWEN2 || c->type == MODEL_QWEN3;
  bool slides = !is_qwen || flag_or(c, "use_sliding_window", false);
  int64_t window = slides ? nullable_size(c, "sliding_window", defaults[c->type].window, 0, MOST_ROWS) : 0;
  const cJSON *types = config_item(c, "layer_types"), *full = config_item(c, "max_window_layers");
  if (is_given(types) && c->type != MODEL_MIXTRAL) {
    read_layer_types(c, types, window, windows);
    return windows;
  }
  int64_t first = !is_qwen ? 0 : full ? json_int(c->document, full, 0, MOST_ROWS) : 28;
  for (int64_t layer = first; layer < c->layers; layer++) windows[layer] = window;
  return windows;
}

const model_config *model_config_of(const json_document *document) {
  model_config *c = arena_alloc(document->arena, 1, sizeof *c);
  *c = (model_config){.document = document, .type = read_type(document), .padding_token = -1};
  c->type_name = defaults[c->type].name;
  c->vocabulary = size_or(c, "vocab_size", defaults[c->type].vocabulary, MOST_ROWS);
  c->is_tied = flag_or(c, "tie_word_embeddings", c->type == MODEL_GPT2);
  c->initializer_range = fraction_or(c, "initializer_range", 0.02);
  (c->type == MODEL_GPT2 ? read_gpt2 : read_llama_family)(c);
  c->windows = read_windows(c);
  return c;
}

const char *model_config_path(arena *a, const char *path) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) return path;
  return arena_format(a, "%s%sconfig.json", path, path[strlen(path) - 1] == '/' ? "" : "/");
}

const char *model_folder(arena *a, const char *path) {
  if (model_config_path(a, path) == path) return NULL;
  char *folder = arena_alloc(a, PATH_MAX, 1);
  if (!realpath(path, folder)) fail_for_file(a->context, "find", path);
  return folder;
}

const model_config *model_config_read(arena *a, const char *path) {
  return model_config_of(json_parse(a, source_read(a, model_config_path(a, path))));
}

static int64_t norm_parameters(const model_config *c) { return c->hidden * (c->has_norm_bias ? 2 : 1); }

int64_t model_layer_parameters(const model_config *c) {
  int64_t queries = c->heads * c->head_size, qkv = queries + 2 * c->key_heads * c->head_size;
  int64_t attention = (qkv + queries) * c->hidden + c->has_qkv_bias * qkv + c->has_output_bias * c->hidden +
                      c->head_size * 2 * c->has_head_norms;
  int64_t inner = c->intermediate * (c->is_gated ? 2 : 1);
  int64_t mlp = (inner + c->intermediate) * c->hidden + c->has_mlp_bias * (inner + c->hidden);
  return attention + (c->experts ? c->experts * (mlp + c->hidden) : mlp) + 2 * norm_parameters(c);
}

int64_t model_parameters(const model_config *c) {
  int64_t rows = c->vocabulary * (c->is_tied ? 1 : 2) + c->learns_positions * c->positions;
  return c->layers * model_layer_parameters(c) + rows * c->hidden + norm_parameters(c);
}
