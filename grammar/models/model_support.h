/* Which configs we can compute. */
#ifndef GRAMMAR_MODELS_MODEL_SUPPORT_H
#define GRAMMAR_MODELS_MODEL_SUPPORT_H

#include "grammar/models/model_config.h"
#include "pipesplit/plan.h"

/* Fails, naming the key, where the model needs arithmetic that we lack, or does not suit the layout. */
void require_supported_model(const model_config *c, const ps_layout *layout);

/* The op that applies the config's activation, and its attributes. */
typedef struct activation {
  const char *name, *op, *attributes;
} activation;

const activation *model_activation(const model_config *c);

#endif
