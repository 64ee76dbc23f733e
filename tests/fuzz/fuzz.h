/* What the fuzz targets share. See docs/fuzzing.md. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "ir/base/context.h"
#include "pipesplit/run.h"

typedef struct bytes {
  const char *start;
  size_t length;
} bytes;

/* An input is a line of choices, one character each, and then files with a form feed between each two. */
typedef struct trial {
  ps_context *context;
  arena *arena; /* a trap is open on it, so a target may fail as the libraries do */
  bytes choices, files;
} trial;

/* The next choice, below `count`: '0' is 0, and so is a choice that is absent. */
int choose(trial *t, int count);
bytes next_file(trial *t);

/* Where the files of this process's trials go. */
const char *scratch_path(trial *t, const char *name);
const char *put_file(trial *t, const char *name, bytes content);
bytes get_file(arena *a, const char *path);

/* Ends the process with a finding. */
void expect(const trial *t, bool holds, const char *what);

/* Each of these goes on with what a reader has accepted. */
void check_printing(trial *t, const ps_module *m);
/* Writes a proved plan, and requires that it is read and proved again. Returns its path. */
const char *check_writing(trial *t, ps_plan *plan, const char *name);
void check_showing(trial *t, ps_plan *plan);
/* Runs one step on threads, unless the plan is large. Returns whether the step ended well. */
bool run_if_small(trial *t, ps_plan *plan, ps_run_options options);

/* These are freed with the trial, and end it where the library refuses. */
ps_module *parse_program(trial *t, bytes text);
ps_plan *compile_program(trial *t, const ps_module *m, ps_layout layout);
ps_plan *read_plans(trial *t, const char *const *paths, size_t count);
/* Takes over the result of a call that makes a plan. */
ps_plan *own_plan(trial *t, ps_status status, ps_plan *const *plan);
ps_layout choose_layout(trial *t);

/* Each returns whether the input went all the way, as most seeds must. */
typedef bool target_function(trial *t);
target_function fuzz_program_text, fuzz_model_config, fuzz_ranks, fuzz_plan, fuzz_plan_run, fuzz_costs,
    fuzz_profile, fuzz_schedule_csv, fuzz_safetensors, fuzz_npy, fuzz_checkpoint_index;

/* What libFuzzer calls, and the replay driver in its place. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
/* Runs the target that was named with --target=. */
bool run_trial(const uint8_t *data, size_t size);

#endif
