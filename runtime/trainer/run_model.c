/* The files of a Hugging Face model: its folder's weights, the other names that they go by, and a folder to
 * save into. */
#include <errno.h>
#include <sys/stat.h>

#include "runtime/tensors/folder.h"
#include "runtime/trainer/run.h"

static const char *find_ending(folder_listing names, const char *ending) {
  for (int i = 0; i < names.count; i++)
    if (names.items[i][0] != '.' && has_ending(names.items[i], ending)) return names.items[i];
  return NULL;
}

const char *weights_of_model(arena *a, const model_files *model) {
  static const char *const unread[] = {"model.bin", ".bin.index.json", ".pth", ".gguf", ".h5", ".msgpack"};
  if (!model || !model->folder) return NULL;
  if (!is_folder(model->folder))
    fail(a->context, PS_ERROR_INPUT,
         "the model's folder, %s, is gone; say where its weights are with --weights", model->folder);
  folder_listing names = folder_list(a, model->folder);
  if (find_ending(names, ".safetensors") || find_ending(names, ".safetensors.index.json"))
    return model->folder;
  for (size_t i = 0; i < sizeof unread / sizeof *unread; i++)
    if (find_ending(names, unread[i]))
      fail(a->context, PS_ERROR_INPUT,
           "%s has its weights in %s; save them as safetensors, or name its config.json to start from random "
           "ones",
           model->folder, find_ending(names, unread[i]));
  notify(a->context, PS_WARNING, (location){0}, "%s holds no weights, so they start at random",
         model->folder);
  return NULL;
}

typedef struct renamer {
  arena *arena;
  const file_tensors *wanted;
  const tensor_set *given;
  tensor_set *out;
} renamer;

static bool add_if_missing(const renamer *r, stored_tensor t, const char *name) {
  t.name = name;
  bool is_missing = name_map_get(&r->wanted->by_name, name) >= 0 && !tensor_set_find(r->given, name) &&
                    !tensor_set_find(r->out, name);
  if (is_missing) tensor_set_add(r->out, &t);
  return is_missing;
}

/* transformers 5 holds a layer's experts in [experts, rows, columns], with the rows of w1 before those of w3.
 */
static bool add_experts(const renamer *r, const stored_tensor *t, const char *layer, const char *const *parts,
                        int count) {
  const int64_t *shape = t->whole.shape;
  if (t->whole.rank != 3 || shape[1] % count || t->encoding->bits < 8) return false;
  stored_tensor part = *t;
  int64_t bytes = stored_set_shape(&part, (int64_t[]){shape[1] / count, shape[2]}, 2);
  for (int64_t i = 0; i < shape[0] * count; i++, part.start += bytes)
    if (!add_if_missing(r, part,
                        arena_format(r->arena, "%s.block_sparse_moe.experts.%d.%s.weight", layer,
                                     (int)(i / count), parts[i % count])))
      return false;
  return true;
}

static bool add_under_other_name(const renamer *r, const stored_tensor *t) {
  const char *name = t->name, *mlp = strstr(name, ".mlp.");
  if (!strcmp(name, "lm_head.weight")) /* a file may keep either name of a tied weight */
    return add_if_missing(r, *t, "model.embed_tokens.weight") ||
           (!tensor_set_find(r->given, "wte.weight") && add_if_missing(r, *t, "transformer.wte.weight"));
  if (add_if_missing(r, *t, arena_format(r->arena, "transformer.%s", name)) ||
      add_if_missing(r, *t, arena_format(r->arena, "model.%s", name)))
    return true;
  if (!mlp) return false;
  const char *layer = arena_string(r->arena, name, (size_t)(mlp - name));
  if (!strcmp(mlp, ".mlp.experts.gate_up_proj"))
    return add_experts(r, t, layer, (const char *[]){"w1", "w3"}, 2);
  if (!strcmp(mlp, ".mlp.experts.down_proj")) return add_experts(r, t, layer, (const char *[]){"w2"}, 1);
  return add_if_missing(r, *t, arena_format(r->arena, "%s.block_sparse_moe%s", layer, mlp + strlen(".mlp")));
}

/* Older files hold masks and frequencies, which follow from the config. */
static bool is_buffer(const char *name) {
  return has_ending(name, ".attn.bias") || has_ending(name, ".attn.masked_bias") ||
         has_ending(name, ".rotary_emb.inv_freq");
}

const tensor_set *with_model_names(arena *a, const run_setup *setup, const tensor_set *given) {
  if (!setup->model) return given;
  renamer r = {a, setup->files, given, tensor_set_new(a, given->name)};
  for (const stored_tensor *t = given->items; t < given->items + given->count; t++) {
    bool is_wanted = name_map_get(&r.wanted->by_name, t->name) >= 0;
    if (is_wanted || !(is_buffer(t->name) || add_under_other_name(&r, t))) tensor_set_add(r.out, t);
  }
  return r.out;
}

void choose_save_folder(arena *a, run_setup *setup) {
  const char *path = setup->options.save;
  if (!setup->model || !path || !(has_ending(path, "/") || is_folder(path))) return;
  setup->save_folder = path;
  setup->options.save = path_join(a, path, "model.safetensors");
}

void make_save_folder(const rank_run *run) {
  const char *folder = run->setup->save_folder;
  if (folder && mkdir(folder, 0777) != 0 && errno != EEXIST)
    fail_for_file(run->arena->context, "make", folder);
}

void save_model_config(const rank_run *run) {
  if (!run->setup->save_folder) return;
  const source *config = run->setup->model->config;
  output_file *file = output_open(run->arena, path_join(run->arena, run->setup->save_folder, "config.json"));
  output_write(file, config->text, config->length);
  output_commit(file);
}
