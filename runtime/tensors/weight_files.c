#include "runtime/tensors/weight_files.h"

#include "ir/base/file.h"
#include "ir/base/json.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/safetensors.h"

static int count_ending(folder_listing names, const char *ending, const char **last) {
  int count = 0;
  for (int i = 0; i < names.count; i++) {
    if (names.items[i][0] == '.' || !has_ending(names.items[i], ending)) continue;
    *last = names.items[i];
    count++;
  }
  return count;
}

static const char *find_in_folder(arena *a, const char *folder) {
  folder_listing names = folder_list(a, folder);
  const char *found = NULL;
  /* transformers takes this one before any other. */
  for (int i = 0; i < names.count; i++)
    if (!strcmp(names.items[i], "model.safetensors")) return path_join(a, folder, names.items[i]);
  int count = count_ending(names, ".safetensors.index.json", &found);
  if (!count) count = count_ending(names, ".safetensors", &found);
  if (count != 1)
    fail(a->context, PS_ERROR_INPUT, "the folder %s holds %s", folder,
         count ? "several sets of weights; name the file or the index to use"
               : "no checkpoint, no .safetensors file and no index of such files");
  return path_join(a, folder, found);
}

/* {"weight_map": {"tensor": "model-00001-of-00002.safetensors", ...}} */
static const tensor_set *open_index(arena *a, const char *path) {
  const json_document *index = json_parse(a, source_read(a, path));
  const cJSON *map = json_need(index, index->root, "weight_map");
  if (!cJSON_IsObject(map)) json_fail(index, map, "\"weight_map\" must be an object");
  const tensor_set **shards = arena_alloc(a, (size_t)cJSON_GetArraySize(map), sizeof *shards);
  name_map shard_numbers = {.arena = a};
  tensor_set *set = tensor_set_new(a, path);
  for (const cJSON *entry = map->child; entry; entry = entry->next) {
    const char *file = json_string(index, entry);
    if (!is_plain_file_name(file)) json_fail(index, entry, "a shard must be a file beside its index");
    int number = name_map_add(&shard_numbers, file, (int)shard_numbers.count);
    if (!shards[number])
      shards[number] = safetensors_read(a, byte_source_open(a, path_join(a, path_parent(a, path), file)));
    const stored_tensor *t = tensor_set_find(shards[number], entry->string);
    if (!t) json_fail(index, entry, "%.200s is not in %.200s, where the index puts it", entry->string, file);
    tensor_set_add(set, t);
  }
  return set;
}

const tensor_set *weight_files_open(arena *a, const char *path) {
  if (is_folder(path)) path = find_in_folder(a, path);
  return has_ending(path, ".json") ? open_index(a, path) : safetensors_read(a, byte_source_open(a, path));
}
