/* Fails each allocation of libpipesplit in turn. Every one must give PS_ERROR_MEMORY and leak nothing. An
 * arena takes memory in chunks, but under AddressSanitizer one block a request, so there every request fails
 * once. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pipesplit/schedule.h"
#include "tests/support/host_support.h"
#include "tests/support/support.h"

typedef struct attempt {
  long requests, failing, live;
  ps_context *context;
  ps_module *module, *result;
  ps_plan *plan, *other_plan;
  const char *argument;
  char path[64];
} attempt;

static text_buffer text;

static void *reallocate(void *user, void *block, size_t bytes) {
  attempt *s = user;
  if (!bytes) {
    s->live -= block != NULL;
    free(block);
    return NULL;
  }
  if (s->requests++ == s->failing) return NULL;
  s->live += !block;
  return realloc(block, bytes);
}

#define TRY(call)                         \
  do {                                    \
    ps_status status_ = (call);           \
    if (status_ != PS_OK) return status_; \
  } while (0)

static ps_status compile_text(attempt *s) {
  static const char program[] =
      "%ids = input : i64[1, 2]\n%w = param : f32[4, 2]\n%g = param {init = \"ones\"} : f32[2]\n"
      "%e = embedding(%w, %ids)\n%n = rms_norm(%e, %g)\n%a = attention(%n, %n, %e) {heads = 1}\n"
      "%s = slice(%a) {axis = -1, start = 0, end = 2}\n%logits = linear(%s, %w)\n"
      "%total, %count = cross_entropy(%logits, %ids)\n"
      "minimize(%total, %count) {optimizer = \"adamw\", lr = 1e-3, clip_norm = 1}\n";
  ps_layout layout = {sizeof layout, .pp = 2, .micro_batches = 2, .schedule = s->argument};
  ps_output output = output_into(&text);
  TRY(ps_module_parse(s->context, "text", program, strlen(program), &s->module));
  TRY(ps_plan_compile(s->module, &layout, &s->plan));
  return ps_plan_write(s->plan, &output);
}

static ps_status embed(attempt *s) {
  static char handles[CHAIN_OPS];
  const ps_attribute attributes[] = {INT_ATTRIBUTE("pp_degree", 2),
                                     TEXT_ATTRIBUTE("schedule_mode", "phases")};
  const ps_plan_view *view;
  ps_schedule_definition phases = {sizeof phases, "phases", .list = list_in_phases};
  TRY(ps_context_register_schedule(s->context, &phases));
  TRY(ps_context_register_pass(s->context,
                               &(ps_pass_definition){sizeof(ps_pass_definition), "copy", copy_ops, NULL}));
  TRY(ps_module_create(s->context, NULL, &s->module));
  TRY(add_chain(s->module, handles, NULL));
  TRY(ps_module_transform(s->module, "partition,differentiate,tag-roles", attributes, 1, &s->result));
  TRY(ps_plan_build(s->module, "copy", attributes, 2, &s->plan));
  return ps_plan_walk(s->plan, &view);
}

static ps_status write_and_read_plan(attempt *s) {
  static const char program[] =
      "%w = param : f32[2]\n%y = relu(%w)\n%t = sum(%y) {stage = 1}\n"
      "minimize(%t) {optimizer = \"sgd\", lr = 1}\n";
  bool is_plan;
  TRY(ps_module_parse(s->context, "text", program, strlen(program), &s->module));
  TRY(ps_plan_compile(s->module, &(ps_layout){sizeof(ps_layout), .pp = 2}, &s->plan));
  TRY(ps_plan_write(s->plan, &(ps_output){.path = s->path}));
  TRY(ps_plan_detect(s->context, s->path, &is_plan));
  TRY(ps_plan_read(s->context, (const char *[]){s->path}, 1, &s->other_plan));
  return ps_plan_verify(s->other_plan, NULL);
}

static ps_status schedule_alone(attempt *s) {
  ps_layout layout = {sizeof layout, .pp = 2, .micro_batches = 4, .schedule = s->argument};
  ps_output output = output_into(&text);
  TRY(ps_plan_schedule(s->context, &layout, &s->plan));
  TRY(ps_plan_write_torch_csv(s->plan, &(ps_output){.path = s->path}));
  layout.schedule = s->path;
  TRY(ps_plan_schedule(s->context, &layout, &s->other_plan));
  layout.schedule = "vpp";
  return ps_schedule_write_paddle(s->context, &layout, 1, &output);
}

static ps_status split_paddle(attempt *s) {
  ps_output output = output_into(&text);
  TRY(ps_module_read(s->context, s->argument, &s->module));
  TRY(ps_module_print(s->module, &output));
  TRY(ps_plan_compile_rank(s->module, &(ps_layout){sizeof(ps_layout), .pp = 2}, 0, &s->plan));
  return ps_plan_write(s->plan, &output);
}

typedef struct scenario {
  ps_status (*body)(attempt *s);
  const char *argument;
} scenario;

static int count_entries(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (folder && readdir(folder)) count++;
  if (folder) closedir(folder);
  return count;
}

/* Returns whether the failing request was reached. */
static bool run_failing(const scenario *chosen, const char *folder, long failing) {
  attempt s = {.failing = failing, .argument = chosen->argument};
  snprintf(s.path, sizeof s.path, "%s/out.csv", folder);
  s.context = ps_context_create(&(ps_context_options){sizeof(ps_context_options), reallocate, NULL, &s});
  ps_status status = s.context ? chosen->body(&s) : PS_ERROR_MEMORY;
  bool reached = s.requests > failing;
  if (status != (reached ? PS_ERROR_MEMORY : PS_OK) ||
      (reached && s.context && !*ps_context_error(s.context)))
    fail_msg("request %ld gave status %d: %s", failing, status, ps_context_error(s.context));
  ps_plan_destroy(s.other_plan);
  ps_plan_destroy(s.plan);
  ps_module_destroy(s.result);
  ps_module_destroy(s.module);
  ps_context_destroy(s.context);
  if (s.live) fail_msg("failing request %ld leaks %ld blocks", failing, s.live);
  unlink(s.path);
  return reached;
}

static void each_allocation_may_fail(void **state) {
  char folder[] = "/tmp/pipesplit-XXXXXX";
  assert_non_null(mkdtemp(folder));
  int descriptors = count_entries("/proc/self/fd");
  long failing = 0;
  while (run_failing(*state, folder, failing)) failing++;
  print_message("failed each of %ld allocations\n", failing);
  assert_true(failing > 10);
  assert_int_equal(count_entries("/proc/self/fd"), descriptors);
  assert_int_equal(rmdir(folder), 0); /* so no temporary file was left */
}

#define SCENARIO(body, argument)                                                             \
  {                                                                                          \
#body " " argument, each_allocation_may_fail, NULL, NULL, &(scenario) { body, argument } \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      SCENARIO(compile_text, "1f1b"),
      SCENARIO(compile_text, "zbv"),
      SCENARIO(embed, ""),
      SCENARIO(write_and_read_plan, ""),
      SCENARIO(schedule_alone, "auto"),
      SCENARIO(schedule_alone, "dualpipev"),
      SCENARIO(split_paddle, TESTS_FOLDER "/paddle/control_flow.txt"),
      SCENARIO(split_paddle, TESTS_FOLDER "/paddle/distributed.json"),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
