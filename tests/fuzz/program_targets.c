/* Programs, in each syntax, and plans. */
#include "grammar/models/model_config.h"
#include "ir/base/file.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_FILES = 4 };

static bool prove_together_and_run(trial *t, const char *const *paths, size_t count) {
  ps_plan *plan = read_plans(t, paths, count);
  return ps_plan_verify(plan, NULL) == PS_OK && run_if_small(t, plan, (ps_run_options){0});
}

/* Each file is one rank's program. */
bool fuzz_ranks(trial *t) {
  static const char *const cuts[] = {NULL, "auto", "1", "2,-1"};
  ps_layout layout = choose_layout(t);
  layout.split_backward = choose(t, 2);
  layout.cut_forward = cuts[choose(t, 4)];
  layout.cut_backward = cuts[choose(t, 4)];
  const ps_module *programs[MOST_FILES];
  const char *paths[MOST_FILES];
  int count = 0;
  do {
    programs[count] = parse_program(t, next_file(t));
    check_printing(t, programs[count++]);
  } while (t->files.length && count < layout.pp);
  int first = count < layout.pp ? choose(t, layout.pp - count + 1) : 0;
  for (int i = 0; i < count; i++) {
    ps_plan *plan;
    own_plan(t, ps_plan_compile_rank(programs[i], &layout, first + i, &plan), &plan);
    paths[i] = check_writing(t, plan, arena_format(t->arena, "rank%d.json", i));
  }
  return prove_together_and_run(t, paths, (size_t)count);
}

bool fuzz_program_text(trial *t) {
  if (choose(t, 2)) return fuzz_ranks(t);
  ps_layout layout = choose_layout(t);
  layout.dp = choose(t, 3);
  layout.tp = choose(t, 4);
  layout.shard_optimizer = choose(t, 2);
  layout.recompute = choose(t, 2);
  layout.memory_limit = choose(t, 8) * 1024;
  layout.sequence_parallel = choose(t, 2);
  layout.selective_recompute = choose(t, 2);
  const ps_module *m = parse_program(t, t->files);
  check_printing(t, m);
  ps_plan *plan = compile_program(t, m, layout);
  check_writing(t, plan, "plan.json");
  return run_if_small(t, plan, (ps_run_options){0});
}

bool fuzz_model_config(trial *t) {
  enum { MOST_LAYERS = 8 };
  ps_layout layout = choose_layout(t);
  layout.dp = choose(t, 5);
  layout.tp = choose(t, 3);
  layout.ep = choose(t, 3);
  layout.micro_batch_size = choose(t, 3);
  layout.sequence = 1 + choose(t, 6);
  layout.sequence_parallel = choose(t, 2);
  layout.selective_recompute = choose(t, 2);
  layout.shard_optimizer = choose(t, 2);
  layout.precision = choose(t, 2) ? "bf16" : NULL;
  const source *text = source_from_bytes(t->arena, "input", t->files.start, t->files.length);
  const model_config *config = model_config_of(json_parse(t->arena, text));
  expect(t, model_parameters(config) > 0, "a model has parameters");
  if (config->layers > MOST_LAYERS) return false;
  const ps_module *m = parse_program(t, t->files);
  check_printing(t, m);
  ps_plan *plan = compile_program(t, m, layout);
  check_writing(t, plan, "plan.json");
  return run_if_small(t, plan, (ps_run_options){0});
}

static size_t put_plans(trial *t, const char **paths) {
  size_t count = 0;
  do paths[count] = put_file(t, arena_format(t->arena, "plan%zu.json", count), next_file(t));
  while (++count < MOST_FILES && t->files.length);
  return count;
}

bool fuzz_plan(trial *t) {
  const char *paths[MOST_FILES];
  size_t count = put_plans(t, paths);
  bool is_plan;
  fail_unless_ok(t->context, ps_plan_detect(t->context, paths[0], &is_plan));
  ps_plan *plan = read_plans(t, paths, count);
  fail_unless_ok(t->context, ps_plan_verify(plan, NULL));
  check_writing(t, plan, "again.json");
  check_showing(t, plan);
  return true;
}

bool fuzz_plan_run(trial *t) {
  const char *paths[MOST_FILES];
  size_t count = put_plans(t, paths);
  return prove_together_and_run(t, paths, count);
}
