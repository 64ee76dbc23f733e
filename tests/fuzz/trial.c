/* The table of targets, and what surrounds each trial. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/tensors/stored.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"

typedef struct target {
  const char *name;
  target_function *run;
  mutator *mutate;
  int byte_percent; /* how many mutations are left to libFuzzer */
} target;

static bytes mutate_either_way(mutation *m, bytes text) {
  return (below(m, 2) ? mutate_plans : mutate_text)(m, text);
}

static const target targets[] = {
    {"program_text", fuzz_program_text, mutate_program, 30},
    {"paddle_text", fuzz_ranks, mutate_paddle_text, 25},
    {"paddle_json", fuzz_ranks, mutate_text, 30},
    {"model_config", fuzz_model_config, mutate_text, 25},
    {"plan", fuzz_plan, mutate_either_way, 25},
    {"plan_run", fuzz_plan_run, mutate_plans, 0},
    {"costs", fuzz_costs, mutate_text, 40},
    {"profile", fuzz_profile, mutate_text, 40},
    {"schedule_csv", fuzz_schedule_csv, mutate_text, 50},
    {"safetensors", fuzz_safetensors, mutate_text, 60},
    {"npy", fuzz_npy, mutate_text, 70},
    {"checkpoint_index", fuzz_checkpoint_index, mutate_text, 40},
};

static const target *chosen;
static char folder[4096];

void expect(const trial *t, bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "FINDING: expected that %s. The last error: %s\n", what, ps_context_error(t->context));
  abort();
}

static bytes take_until(bytes *from, char separator) {
  const char *end = from->length ? memchr(from->start, separator, from->length) : NULL;
  bytes taken = {from->start, end ? (size_t)(end - from->start) : from->length};
  size_t used = taken.length + (end != NULL);
  *from = (bytes){from->start + used, from->length - used};
  return taken;
}

bytes next_file(trial *t) { return take_until(&t->files, '\f'); }

int choose(trial *t, int count) {
  if (!t->choices.length) return 0;
  t->choices.length--;
  return (uint8_t)(*t->choices.start++ - '0') % count;
}

const char *scratch_path(trial *t, const char *name) { return arena_format(t->arena, "%s/%s", folder, name); }

const char *put_file(trial *t, const char *name, bytes content) {
  const char *path = scratch_path(t, name);
  unlink(path); /* some file systems flush a file that is truncated */
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  expect(t,
         file >= 0 && write(file, content.start, content.length) == (ssize_t)content.length && !close(file),
         "the scratch folder can be written");
  return path;
}

bytes get_file(arena *a, const char *path) {
  const byte_source *file = byte_source_open(a, path);
  char *content = arena_alloc(a, (size_t)file->size, 1);
  byte_source_read(a->context, file, 0, content, file->size);
  return (bytes){content, (size_t)file->size};
}

static void remove_folder(void) {
  DIR *listing = opendir(folder);
  if (!listing) return;
  for (const struct dirent *entry; (entry = readdir(listing));) unlinkat(dirfd(listing), entry->d_name, 0);
  closedir(listing);
  rmdir(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  static const char flag[] = "--target=";
  for (int i = 1; i < *argc; i++)
    for (const target *each = targets; each < targets + sizeof targets / sizeof *targets; each++)
      if (!strncmp((*argv)[i], flag, strlen(flag)) && !strcmp((*argv)[i] + strlen(flag), each->name))
        chosen = each;
  const char *parent = getenv("TMPDIR");
  snprintf(folder, sizeof folder, "%s/pipesplit-fuzz-XXXXXX", parent ? parent : "/tmp");
  if (!chosen || !mkdtemp(folder)) {
    fprintf(stderr, "this needs --target=NAME, as in docs/fuzzing.md, and a writable $TMPDIR\n");
    exit(2);
  }
  atexit(remove_folder);
  return 0;
}

/* It reads each byte, so that a sanitizer sees an excerpt that leaves its text. */
static void hear(void *user, const ps_diagnostic *d) {
  char line[1];
  snprintf(line, sizeof line, "%s%s", d->message, d->file ? d->file : "");
  for (size_t i = 0; i < d->excerpt_length; i++) *(char *)user ^= d->excerpt[i];
  if (getenv("PIPESPLIT_FUZZ_VERBOSE")) fprintf(stderr, "%d:%d: %s\n", d->line, d->column, d->message);
}

bool run_trial(const uint8_t *data, size_t size) {
  char heard = 0;
  ps_context_options options = {.size = sizeof options, .report = hear, .user = &heard};
  trap attempt;
  trial t = {ps_context_create(&options), &attempt.scratch, .files = {(const char *)data, size}};
  t.choices = take_until(&t.files, '\n');
  volatile bool went_through = false;
  if (TRAP(t.context, &attempt)) went_through = chosen->run(&t);
  ps_status status = trap_close(&attempt);
  expect(&t, status == PS_OK || *ps_context_error(t.context), "a refusal has a message");
  expect(&t, status != PS_ERROR_MEMORY, "a small input takes little memory");
  ps_context_destroy(t.context);
  return went_through;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  run_trial(data, size);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  trap attempt;
  mutation m = {&attempt.scratch, seed};
  bytes files = {(const char *)data, size}, choices = take_until(&files, '\n');
  if (!files.length || below(&m, 100) < chosen->byte_percent) return LLVMFuzzerMutate(data, size, most);
  if (choices.length && !below(&m, 8)) {
    data[below(&m, (int)choices.length)] = (uint8_t)('0' + below(&m, 16));
    return size;
  }
  ps_context *context = ps_context_create(NULL);
  volatile size_t new_size = size;
  if (TRAP(context, &attempt)) {
    bytes changed = chosen->mutate(&m, files);
    if (choices.length + 1 + changed.length <= most) {
      memmove(data + choices.length + 1, changed.start, changed.length);
      new_size = choices.length + 1 + changed.length;
    }
  }
  trap_close(&attempt);
  ps_context_destroy(context);
  return new_size;
}
