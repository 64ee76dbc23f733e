/* The program that trains a Hugging Face model. */
#ifndef GRAMMAR_MODELS_MODEL_PROGRAM_H
#define GRAMMAR_MODELS_MODEL_PROGRAM_H

#include "grammar/models/model_config.h"
#include "ir/module.h"
#include "pipesplit/plan.h"

/* It has the sizes that `layout` gives, and the usual ones where that gives none. `files` must last as long
 * as `store`. Fails, naming the key, for arithmetic that we lack. */
module *model_program(arena *store, const model_files *files, const ps_layout *layout);
/* The same for a config that is in no file. Its sizes are then settled. */
module *program_of_config(arena *store, const model_config *config, const ps_layout *layout);

#endif
