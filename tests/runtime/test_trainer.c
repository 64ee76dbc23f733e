/* ps_trainer: steps one at a time, and several plans on one set of tensors. */
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pipesplit/trainer.h"
#include "tests/support/support.h"

enum { WIDTH = 512, MICRO_BATCHES = 2, MOST_ROWS = 8, MOST_PLANS = 4 };

typedef struct fixture {
  ps_context *context;
  ps_module *modules[MOST_PLANS];
  ps_plan *plans[MOST_PLANS];
  int count;
  ps_trainer *trainer;
  float x[MOST_ROWS * WIDTH], w[WIDTH * WIDTH];
  double losses[4];
  char folder[64];
} fixture;

/* %w is used first and last, and %v between. */
static ps_plan *plan_for(fixture *f, int rows, const char *marks, ps_layout layout) {
  char text[1024];
  snprintf(text, sizeof text,
           "%%x = input : f32[%d, %d]\n%%w = param : f32[%d, %d]\n%%v = param : f32[%d, %d]\n"
           "%%a = linear(%%x, %%w)\n%%b = tanh(%%a)\n%%c = linear(%%b, %%v) %s\n%%d = linear(%%c, %%w)\n"
           "%%e = mul(%%d, %%d)\n%%loss = mean(%%e)\nminimize(%%loss) {optimizer = \"adamw\", lr = 1e-4}\n",
           rows, WIDTH, WIDTH, WIDTH, WIDTH, WIDTH, marks);
  layout.size = sizeof layout;
  layout.micro_batches = MICRO_BATCHES;
  assert_int_equal(ps_module_parse(f->context, "p", text, strlen(text), &f->modules[f->count]), PS_OK);
  assert_int_equal(ps_plan_compile(f->modules[f->count], &layout, &f->plans[f->count]), PS_OK);
  return f->plans[f->count++];
}

static ps_plan *marked(fixture *f, int rows) {
  return plan_for(f, rows, "{stage = 1}", (ps_layout){.pp = 2});
}

static int set_up(void **state) {
  fixture *f = *state = calloc(1, sizeof *f);
  f->context = ps_context_create(NULL);
  for (int i = 0; i < MOST_ROWS * WIDTH; i++) f->x[i] = sinf((float)i);
  strcpy(f->folder, "/tmp/pipesplit-trainer-XXXXXX");
  return !mkdtemp(f->folder);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static int tear_down(void **state) {
  fixture *f = *state;
  ps_trainer_close(f->trainer);
  for (int i = 0; i < f->count; i++) ps_plan_destroy(f->plans[i]), ps_module_destroy(f->modules[i]);
  ps_context_destroy(f->context);
  nftw(f->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  free(f);
  return 0;
}

static void ok(const fixture *f, ps_status status) {
  if (status != PS_OK) fail_msg("%s", ps_context_error(f->context));
}

static void refused(const fixture *f, ps_status status, const char *cause) {
  assert_int_not_equal(status, PS_OK);
  if (!strstr(ps_context_error(f->context), cause)) fail_msg("%s", ps_context_error(f->context));
}

#define ROWS_OF(f, rows) \
  &(ps_named_tensor) { "x", PS_F32, 2, (int64_t[]){rows, WIDTH}, (f)->x }

static double step(fixture *f, ps_plan *plan, int rows) {
  ps_run_step result;
  ok(f, ps_trainer_step(f->trainer, plan, ROWS_OF(f, rows), 1, &result));
  assert_int_equal(result.step, ps_trainer_steps(f->trainer));
  return result.loss;
}

static double evaluate(fixture *f, ps_plan *plan, int rows) {
  double loss;
  ok(f, ps_trainer_evaluate(f->trainer, plan, ROWS_OF(f, rows), 1, &loss));
  return loss;
}

static bool keep_loss(void *user, const ps_run_step *done) {
  ((fixture *)user)->losses[done->step] = done->loss;
  return true;
}

static bool keep_weight(void *user, const ps_named_tensor *value) {
  memcpy(((fixture *)user)->w, value->data, sizeof((fixture *)user)->w);
  return strcmp(value->name, "w") == 0;
}

static void run_three_steps(fixture *f, ps_plan *plan) {
  ok(f, ps_run(plan, &(ps_run_options){.size = sizeof(ps_run_options),
                                       .steps = 3,
                                       .data_tensors = ROWS_OF(f, 4),
                                       .data_count = 1,
                                       .on_step = keep_loss,
                                       .user = f}));
}

static void plans_share_weights_and_moments(void **state) {
  fixture *f = *state;
  ps_plan *first = marked(f, 2),
          *second = plan_for(f, 2, "{stage = 1}", (ps_layout){.pp = 2, .schedule = "zbh1"});
  run_three_steps(f, first);
  ok(f, ps_trainer_open(first, NULL, &f->trainer));
  assert_true(step(f, NULL, 4) == f->losses[1]);
  assert_true(step(f, second, 4) == f->losses[2]);
  assert_true(step(f, first, 4) == f->losses[3]);
  double expected = evaluate(f, NULL, 8);
  assert_true(fabs(step(f, marked(f, 4), 8) / expected - 1) < 1e-5);
}

static void evaluation_is_cut_as_the_first_plan(void **state) {
  fixture *f = *state;
  ps_plan *first = plan_for(f, 2, "", (ps_layout){.pp = 2, .schedule = "zbv"});
  ok(f, ps_trainer_open(first, NULL, &f->trainer));
  step(f, NULL, 4);
  double loss = evaluate(f, plan_for(f, 3, "", (ps_layout){.pp = 2}), 4);
  assert_true(fabs(step(f, NULL, 4) / loss - 1) < 1e-5);
}

static void a_written_parameter_reaches_every_copy(void **state) {
  fixture *f = *state;
  ok(f, ps_trainer_open(marked(f, 2), NULL, &f->trainer));
  step(f, NULL, 4);
  ok(f, ps_trainer_read(f->trainer, "w", keep_weight, f));
  double before = evaluate(f, NULL, 4);
  for (int i = 0; i < WIDTH * WIDTH; i++) f->w[i] *= 1.0F / 1024;
  float corner = f->w[0];
  ok(f, ps_trainer_write(f->trainer, &(ps_named_tensor){"w", PS_F32, 2, (int64_t[]){WIDTH, WIDTH}, f->w}));
  assert_true(evaluate(f, NULL, 4) < before / 1e9); /* either use alone would give a millionth */
  f->w[0] = 0;
  ok(f, ps_trainer_read(f->trainer, "w", keep_weight, f));
  assert_true(f->w[0] == corner && corner != 0);
}

static void a_checkpoint_resumes_to_the_same_bits(void **state) {
  fixture *f = *state;
  ps_plan *plan = marked(f, 2);
  run_three_steps(f, plan);
  for (int i = 1; i <= 3; i++) {
    ok(f, ps_trainer_open(
              plan, &(ps_run_options){.size = sizeof(ps_run_options), .resume = i > 1 ? f->folder : NULL},
              &f->trainer));
    assert_true(step(f, NULL, 4) == f->losses[i]);
    ok(f, ps_trainer_save(f->trainer, f->folder));
    ok(f, ps_trainer_close(f->trainer));
  }
  ok(f, ps_trainer_open(plan, NULL, &f->trainer));
  refused(f, ps_trainer_save(f->trainer, f->folder), "another run's");
}

static void a_refusal_changes_nothing_and_a_failure_ends_it(void **state) {
  fixture *f = *state;
  ps_plan *plan = marked(f, 2);
  run_three_steps(f, plan);
  ok(f, ps_trainer_open(plan, NULL, &f->trainer));
  refused(f, ps_trainer_step(f->trainer, NULL, ROWS_OF(f, 3), 1, NULL), "a step takes 4");
  refused(f, ps_trainer_step(f->trainer, plan_for(f, 2, "", (ps_layout){.pp = 1}), ROWS_OF(f, 4), 1, NULL),
          "other ranks");
  refused(f, ps_trainer_read(f->trainer, "u", keep_weight, f), "no parameter %u");
  assert_true(step(f, NULL, 4) == f->losses[1]);
  f->x[0] = NAN;
  for (int i = 0; i < 2; i++)
    refused(f, ps_trainer_step(f->trainer, NULL, ROWS_OF(f, 4), 1, NULL), "nan at step 2");
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
  const struct CMUnitTest tests[] = {
      TEST(plans_share_weights_and_moments), TEST(evaluation_is_cut_as_the_first_plan),
      TEST(a_written_parameter_reaches_every_copy), TEST(a_checkpoint_resumes_to_the_same_bits),
      TEST(a_refusal_changes_nothing_and_a_failure_ends_it)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
