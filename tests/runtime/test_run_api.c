/* ps_run as an embedder uses it: tensors in memory, callbacks, and a reshard method of its own. */
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pipesplit/run.h"
#include "tests/support/support.h"

/* The weight is used on both stages. With w = 2 and x = 1, the loss is w^2 = 4 and its gradient 2 w = 4. */
static const char program[] =
    "%x = input : f32[1, 1]\n%w = param : f32[1, 1]\n%h = linear(%x, %w)\n"
    "%y = linear(%h, %w) {stage = 1}\noutput(%y)\n%loss = sum(%y)\n"
    "minimize(%loss) {optimizer = \"sgd\", lr = 0.125}\n";
static const int64_t one_by_one[] = {1, 1};

typedef struct fixture {
  ps_context *context;
  ps_module *module;
  ps_plan *plan;
  ps_run_options options;
  char folder[64];
  atomic_long allocations;
  long allocations_at[4];
  double losses[4];
  float outputs[4][2], weight;
  int64_t failing_step;
  atomic_int items_moved;
} fixture;

static void *count_allocation(void *user, void *block, size_t bytes) {
  ((fixture *)user)->allocations++;
  if (bytes) return realloc(block, bytes);
  free(block);
  return NULL;
}

static bool on_step(void *user, const ps_run_step *step) {
  fixture *f = user;
  f->losses[step->step % 4] = step->loss;
  if (step->step % 100 == 0) f->allocations_at[step->step / 100] = f->allocations;
  return step->step != f->failing_step;
}

static bool on_output(void *user, int64_t step, int64_t micro_batch, const ps_named_tensor *value) {
  ((fixture *)user)->outputs[step % 4][micro_batch] = *(const float *)value->data;
  return strcmp(value->name, "y") == 0;
}

static bool on_parameter(void *user, const ps_named_tensor *value) {
  ((fixture *)user)->weight = *(const float *)value->data;
  return strcmp(value->name, "w") == 0 && value->rank == 2 && value->dtype == PS_F32;
}

static int set_up(void **state) {
  static const double two = 2;
  static const float one = 1;
  static const ps_named_tensor weight = {"w", PS_F64, 2, one_by_one, &two},
                               x = {"x", PS_F32, 2, one_by_one, &one};
  fixture *f = *state = calloc(1, sizeof *f);
  f->context =
      ps_context_create(&(ps_context_options){sizeof(ps_context_options), count_allocation, NULL, f});
  f->options = (ps_run_options){.size = sizeof f->options,
                                .weight_tensors = &weight,
                                .weight_count = 1,
                                .data_tensors = &x,
                                .data_count = 1,
                                .on_step = on_step,
                                .on_output = on_output,
                                .on_parameter = on_parameter,
                                .user = f};
  strcpy(f->folder, "run-api-XXXXXX");
  ps_layout layout = {.size = sizeof layout, .pp = 2, .micro_batches = 2};
  return !mkdtemp(f->folder) || ps_module_parse(f->context, "p", program, strlen(program), &f->module) ||
         ps_plan_compile(f->module, &layout, &f->plan);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static int tear_down(void **state) {
  fixture *f = *state;
  int status = nftw(f->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  ps_plan_destroy(f->plan);
  ps_module_destroy(f->module);
  ps_context_destroy(f->context);
  free(f);
  return status;
}

static void results_come_by_callback(void **state) {
  fixture *f = *state;
  f->options.steps = 2;
  assert_int_equal(ps_run(f->plan, &f->options), PS_OK);
  assert_true(f->losses[1] == 4 && f->losses[2] == 1.5 * 1.5);
  assert_true(f->outputs[1][0] == 4 && f->outputs[2][1] == 1.5F * 1.5F);
  assert_true(f->weight == 1.125F);
}

static void a_callback_can_stop_the_run(void **state) {
  fixture *f = *state;
  f->options.steps = 3;
  f->failing_step = 2;
  assert_int_equal(ps_run(f->plan, &f->options), PS_ERROR_RUN);
  assert_true(f->losses[2] != 0 && f->losses[3] == 0 && f->weight == 0);
}

static void a_step_allocates_nothing(void **state) {
  fixture *f = *state;
  f->options.steps = 201;
  f->options.trace = f->options.output = "/dev/null";
  f->options.checkpoint = f->folder;
  assert_int_equal(ps_run(f->plan, &f->options), PS_OK);
  assert_true(f->allocations_at[1] > 0);
  assert_int_equal(f->allocations_at[1], f->allocations_at[2]);
}

static void unsound_tensors_are_refused(void **state) {
  fixture *f = *state;
  static const int64_t negative[] = {-1, 1};
  const ps_named_tensor unsound[] = {
      {NULL, PS_F32, 2, one_by_one, ""},  {"x", PS_F32, 2, NULL, ""},     {"x", PS_F32, 99, one_by_one, ""},
      {"x", PS_F32, 2, one_by_one, NULL}, {"x", PS_F32, 2, negative, ""},
  };
  for (size_t i = 0; i < sizeof unsound / sizeof *unsound; i++) {
    f->options.data_tensors = &unsound[i];
    assert_int_equal(ps_run(f->plan, &f->options), PS_ERROR_USAGE);
  }
}

static ps_status move_by_public_calls(void *user, ps_group *world, const ps_reshard_batch *batch) {
  ps_status status = PS_OK;
  for (int i = 0; status == PS_OK && i < batch->item_count; i++) {
    const ps_reshard_item *item = &batch->items[i];
    ((fixture *)user)->items_moved += strcmp(item->tensor, "w") == 0 && item->destination_count == 1;
    status = ps_group_broadcast(world, item->data, item->count, item->dtype, item->source, NULL);
  }
  return status;
}

static ps_status give_up(void *user, ps_group *world, const ps_reshard_batch *batch) {
  (void)user, (void)world, (void)batch;
  return PS_ERROR_RUN;
}

static void an_embedder_adds_a_reshard_method(void **state) {
  fixture *f = *state;
  f->options.checkpoint = f->folder;
  assert_int_equal(ps_run(f->plan, &f->options), PS_OK);
  ps_reshard_method mine = {sizeof mine, "mine", move_by_public_calls, f},
                    broken = {sizeof broken, "broken", give_up, NULL};
  assert_int_equal(ps_context_register_reshard_method(f->context, &mine), PS_OK);
  assert_int_equal(ps_context_register_reshard_method(f->context, &mine), PS_ERROR_USAGE);
  assert_int_equal(ps_context_register_reshard_method(f->context, &broken), PS_OK);
  f->options.resume = f->folder;
  f->options.steps = 2;
  f->options.reshard_method = "other";
  assert_int_equal(ps_run(f->plan, &f->options), PS_ERROR_USAGE);
  assert_non_null(strstr(ps_context_error(f->context), "grouped_send_recv, mine"));
  f->options.reshard_method = "broken";
  assert_int_equal(ps_run(f->plan, &f->options), PS_ERROR_RUN);
  assert_non_null(strstr(ps_context_error(f->context), "the reshard method 'broken' failed"));
  f->options.reshard_method = "mine";
  assert_int_equal(ps_run(f->plan, &f->options), PS_OK);
  assert_int_equal(f->items_moved, 2); /* the tied weight, as each of the two ranks saw it */
  assert_true(f->weight == 1.125F);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(results_come_by_callback, set_up, tear_down),
      cmocka_unit_test_setup_teardown(a_callback_can_stop_the_run, set_up, tear_down),
      cmocka_unit_test_setup_teardown(a_step_allocates_nothing, set_up, tear_down),
      cmocka_unit_test_setup_teardown(unsound_tensors_are_refused, set_up, tear_down),
      cmocka_unit_test_setup_teardown(an_embedder_adds_a_reshard_method, set_up, tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
