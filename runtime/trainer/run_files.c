/* No result replaces a file that the run reads. Only the weights may be, by their successors, whole. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/checkpoint/shelf.h"
#include "runtime/data/token_file.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/weight_files.h"
#include "runtime/trainer/run.h"

typedef struct result_file {
  const char *flag, *path;
} result_file;

static bool replaces(arena *a, const char *written, const char *read) {
  struct stat first, second;
  if (!written || !read) return false;
  if (stat(written, &first) != 0 || stat(read, &second) != 0) return is_same_path(a, written, read);
  return S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static void protect(arena *a, result_file result, const char *flag, const char *path) {
  if (replaces(a, result.path, path))
    fail(a->context, PS_ERROR_USAGE, "%s and %s name the same file, %s", result.flag, flag, result.path);
}

static void protect_set(arena *a, result_file result, const char *flag, const tensor_set *set) {
  if (!set) return;
  protect(a, result, flag, set->name);
  for (int i = 0; i < set->count; i++)
    if (!i || set->items[i].source != set->items[i - 1].source)
      protect(a, result, flag, set->items[i].source->name);
}

static void protect_from_save(arena *a, const run_setup *setup, const tensor_set *weights) {
  const char *path = setup->options.save;
  bool is_one_file = weights->count && strcmp(weights->name, weights->items[0].source->name) == 0;
  if (!is_one_file) protect_set(a, (result_file){"--save", path}, "--weights", weights);
  const char *others = tensor_set_others(a, weights, &setup->files->by_name);
  if (others && replaces(a, path, weights->name))
    fail(a->context, PS_ERROR_INPUT,
         "--save would replace %s, and so lose %s, which the program does not have; name another file", path,
         others);
}

/* A run that resumes has no use for its --weights, but they are still not to be lost. */
static const tensor_set *named_weights(arena *a, const run_setup *setup) {
  const char *path = setup->options.weights;
  if (!path || setup->weights) return path ? setup->weights : NULL;
  return access(path, R_OK) == 0 && !find_checkpoint(a, path)
             ? with_model_names(a, setup, weight_files_open(a, path))
             : NULL;
}

void protect_inputs_of_run(arena *a, const run_setup *setup, const feed_sources *sources) {
  const ps_run_options *o = &setup->options;
  const result_file results[] = {{"--save", o->save}, {"--output", o->output}, {"--trace", o->trace}};
  enum { RESULTS = sizeof results / sizeof *results };
  const tensor_set *weights = o->save || o->output || o->trace ? named_weights(a, setup) : NULL;
  if (o->save && weights) protect_from_save(a, setup, weights);
  for (int i = 0; i < RESULTS; i++) {
    for (int other = i + 1; other < RESULTS; other++)
      protect(a, results[i], results[other].flag, results[other].path);
    if (i) protect_set(a, results[i], "--weights", weights);
    protect_set(a, results[i], "--data", o->data ? sources->data : NULL);
    protect(a, results[i], "--tokens", o->tokens);
    protect(a, results[i], "--tokens", o->tokens ? token_index_path(a, o->tokens) : NULL);
  }
}
