/* A Hugging Face config.json as a plain struct, with transformers' defaults for the keys that are absent.
 * It refuses only what is malformed. What we cannot compute is refused when the program is built. */
#ifndef GRAMMAR_MODELS_MODEL_CONFIG_H
#define GRAMMAR_MODELS_MODEL_CONFIG_H

#include <stdbool.h>
#include <stdint.h>

#include "ir/base/json.h"

typedef enum model_type {
  MODEL_GPT2,
  MODEL_LLAMA,
  MODEL_MISTRAL,
  MODEL_QWEN2,
  MODEL_QWEN3,
  MODEL_MIXTRAL,
  MODEL_TYPE_COUNT
} model_type;

typedef struct rope_config {
  const cJSON *keys; /* "rope_scaling" or "rope_parameters"; may be NULL */
  const char *type;  /* "default", "linear", "llama3", or any other name */
  double theta, factor, low_frequency, high_frequency;
  int64_t original_length;
} rope_config;

typedef struct model_config {
  const json_document *document;
  model_type type;
  const char *type_name;

  int layers;
  int64_t vocabulary, hidden, heads, key_heads, head_size;
  int64_t intermediate;               /* the width inside an MLP, or inside one expert */
  int64_t positions;                  /* the longest sequence that the model was made for */
  int64_t experts, experts_per_token; /* 0 in a dense model */
  const int64_t *windows;             /* of each layer's attention; 0 where it sees all that came before */
  bool is_tied;                       /* the head is the embedding */
  bool is_gated;                      /* an MLP has three matrices, not two */
  bool learns_positions;              /* has a table of them, and no rotary embedding */
  bool has_norm_bias;                 /* layer norms, not RMS norms */
  bool has_qkv_bias, has_output_bias, has_mlp_bias;
  bool has_head_norms; /* on queries and keys */

  const char *activation;
  double norm_epsilon, initializer_range;
  double attention_dropout, residual_dropout, embedding_dropout;
  bool scales_by_depth, scales_by_layer; /* what attention's scores are divided by */
  double router_loss, router_jitter;     /* the first is 0 unless the loss includes that term */
  int64_t padding_token;                 /* whose embedding is not trained; or -1 */
  rope_config rope;
} model_config;

static inline const cJSON *config_item(const model_config *c, const char *key) {
  return json_find(c->document->root, key);
}

/* `path` is the file, or a folder that holds config.json. The result lives in `a`. */
const model_config *model_config_read(arena *a, const char *path);
const model_config *model_config_of(const json_document *document);
/* `path` itself, unless it is a folder. */
const char *model_config_path(arena *a, const char *path);
/* The absolute path of that folder; NULL where `path` is a file. */
const char *model_folder(arena *a, const char *path);

/* Counts of parameters: in one layer, with all its experts; and in the whole model, a tied head once. */
int64_t model_layer_parameters(const model_config *config);
int64_t model_parameters(const model_config *config);

#endif
