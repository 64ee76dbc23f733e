#include "grammar/models/model_support.h"

#include <inttypes.h>
#include <string.h>

const activation *model_activation(const model_config *c) {
  static const char approximate[] = " {approximate = \"tanh\"}";
  static const activation known[] = {{"silu", "silu", ""},
                                     {"swish", "silu", ""},
                                     {"gelu", "gelu", ""},
                                     {"gelu_python", "gelu", ""},
                                     {"gelu_new", "gelu", approximate},
                                     {"gelu_fast", "gelu", approximate},
                                     {"gelu_pytorch_tanh", "gelu", approximate},
                                     {"relu", "relu", ""},
                                     {"tanh", "tanh", ""},
                                     {"sigmoid", "sigmoid", ""}};
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (!strcmp(known[i].name, c->activation)) return &known[i];
  const char *key = c->type == MODEL_GPT2 ? "activation_function" : "hidden_act";
  json_fail(c->document, config_item(c, key),
            "\"%s\" is \"%.100s\", which is not implemented; there are silu, gelu, gelu_new, relu, tanh and "
            "sigmoid",
            key, c->activation);
}

/* `remedy` is what the key may be. */
static noreturn void refuse_key(const model_config *c, const cJSON *item, const char *remedy) {
  json_fail(c->document, item, "\"%s\" changes the arithmetic in a way that is not implemented; %s",
            item->string, remedy);
}

static void check_rotation(const model_config *c) {
  const rope_config *rope = &c->rope;
  if (strcmp(rope->type, "default") != 0 && strcmp(rope->type, "linear") != 0 &&
      strcmp(rope->type, "llama3") != 0)
    json_fail(c->document, rope->keys,
              "\"%s\" has the \"rope_type\" \"%.100s\", which is not implemented; there are default, linear "
              "and llama3",
              rope->keys->string, rope->type);
  for (const cJSON *item = rope->keys ? rope->keys->child : NULL; item; item = item->next)
    if (cJSON_IsObject(item)) refuse_key(c, rope->keys, "all layers must share one set of its keys");
  const cJSON *part = json_find(rope->keys, "partial_rotary_factor");
  if (!part) part = config_item(c, "partial_rotary_factor");
  if (part && !cJSON_IsNull(part) && json_number(c->document, part) != 1) refuse_key(c, part, "it must be 1");
  if (c->head_size % 2)
    json_fail(c->document, config_item(c, "head_dim"),
              "\"head_dim\", or \"hidden_size\" over \"num_attention_heads\", is %" PRId64
              ", but rotary embeddings need an even size",
              c->head_size);
}

static void check_layout(const model_config *c, const ps_layout *layout) {
  bool is_gpt2 = c->type == MODEL_GPT2;
  if (is_gpt2 && layout->sequence > c->positions)
    json_fail(c->document, config_item(c, "n_positions"),
              "\"n_positions\" is %" PRId64 ", so --sequence cannot be %d", c->positions, layout->sequence);
  const char *key = is_gpt2                    ? "n_head"
                    : c->key_heads == c->heads ? "num_attention_heads"
                                               : "num_key_value_heads";
  if (layout->tp > 1 && c->key_heads % layout->tp)
    json_fail(c->document, config_item(c, key), "\"%s\" is %" PRId64 ", which --tp %d does not divide", key,
              c->key_heads, layout->tp);
  if (layout->ep > 1 && c->experts % layout->ep)
    json_fail(c->document, config_item(c, "num_local_experts"),
              "\"num_local_experts\" is %" PRId64 ", which --ep %d does not divide", c->experts, layout->ep);
}

void require_supported_model(const model_config *c, const ps_layout *layout) {
  static const char *const must_be_empty[][2] = {
      {"quantization_config", "use the model's unquantized weights"},
      {"pruned_heads", "it must be empty"},
      {"per_layer_config", "all layers must be alike"}};
  for (size_t i = 0; i < sizeof must_be_empty / sizeof *must_be_empty; i++) {
    const cJSON *item = config_item(c, must_be_empty[i][0]);
    if (item && item->child) refuse_key(c, item, must_be_empty[i][1]);
  }
  if (cJSON_IsFalse(config_item(c, "is_causal")))
    refuse_key(c, config_item(c, "is_causal"), "it must be true");
  if (c->type == MODEL_GPT2 && cJSON_IsTrue(config_item(c, "add_cross_attention")))
    refuse_key(c, config_item(c, "add_cross_attention"), "it must be false");
  if (c->router_jitter > 0) refuse_key(c, config_item(c, "router_jitter_noise"), "it must be 0");
  if (!c->learns_positions) check_rotation(c);
  check_layout(c, layout);
}
