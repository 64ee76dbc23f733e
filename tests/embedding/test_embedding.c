/* The builder, the registries and the views, through the public headers. */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "tests/support/host_support.h"
#include "tests/support/support.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct host {
  ps_context *context;
  ps_module *module;
  ps_plan *plan;
  char handles[CHAIN_OPS];
  text_buffer text, other_text;
} host;

static int set_up(void **state) {
  host *h = *state = test_calloc(1, sizeof *h);
  h->context = ps_context_create(NULL);
  return ps_module_create(h->context, "host", &h->module);
}

static int tear_down(void **state) {
  host *h = *state;
  ps_plan_destroy(h->plan);
  ps_module_destroy(h->module);
  ps_context_destroy(h->context);
  test_free(h);
  return 0;
}

static void expect_ok(const host *h, ps_status status) {
  if (status != PS_OK) fail_msg("%s", ps_context_error(h->context));
}

static void expect_error(const host *h, ps_status status, const char *cause) {
  if (status == PS_OK || !strstr(ps_context_error(h->context), cause))
    fail_msg("expected '%s', got status %d and '%s'", cause, status, ps_context_error(h->context));
}

static const char *printed(const ps_module *m, text_buffer *buffer) {
  ps_output output = output_into(buffer);
  assert_int_equal(ps_module_print(m, &output), PS_OK);
  return buffer->bytes;
}

static ps_status build(host *h, const char *passes, const char *schedule) {
  const ps_attribute attributes[] = {INT_ATTRIBUTE("pp_degree", 2), INT_ATTRIBUTE("num_micro_batches", 3),
                                     TEXT_ATTRIBUTE("schedule_mode", schedule)};
  ps_plan_destroy(h->plan);
  return ps_plan_build(h->module, passes, attributes, COUNT(attributes), &h->plan);
}

static const ps_plan_view *walk(host *h) {
  const ps_plan_view *view;
  expect_ok(h, ps_plan_walk(h->plan, &view));
  return view;
}

static void a_copy_prints_as_the_text_that_was_parsed(void **state) {
  host *h = *state;
  const char *text =
      "%x = input : f32[2, 3]\n"
      "%a, %b = my.op(%x) {s = \"q\\\"\\n\", l = [1, [2.5, true]], n = -inf, role = \"forward\", "
      "stage = 1} : i8[], bool[0]\n"
      "output(%a)\n";
  ps_module *parsed;
  expect_ok(h, ps_module_parse(h->context, "text", text, strlen(text), &parsed));
  expect_ok(h, copy_ops(NULL, parsed, h->module, NULL, 0));
  ps_module_destroy(parsed);
  assert_string_equal(printed(h->module, &h->text), text);
}

static void types_are_inferred_and_names_never_collide(void **state) {
  host *h = *state;
  ps_type t = {PS_F32, 2, (const int64_t[]){2, 3}};
  ps_value v;
  const char *name = "_1";
  ps_op input = {sizeof input, "input", .result_count = 1, .result_names = &name, .result_types = &t};
  expect_ok(h, ps_module_add_op(h->module, &input, &v));
  expect_ok(h, ps_module_add_op(h->module, &(ps_op){sizeof(ps_op), "sum", &v, 1, .result_count = 1}, &v));
  expect_ok(h, ps_module_value(h->module, v, &name, &t));
  assert_string_equal(name, "_1.1");
  assert_int_equal(t.rank, 0);
  expect_error(h, ps_module_value(h->module, 2, NULL, NULL), "no value 2");
}

static void a_refused_op_leaves_no_trace(void **state) {
  host *h = *state;
  expect_ok(h, add_chain(h->module, h->handles, NULL));
  printed(h->module, &h->text);
  const ps_type small = {PS_F32, 0, NULL}, huge = {PS_F32, 2, (const int64_t[]){1 << 30, 1 << 30}};
  ps_attribute endless = {.key = "l", .kind = PS_ATTRIBUTE_LIST, .item_count = 1};
  endless.items = &endless;
  const ps_attribute twice[] = {INT_ATTRIBUTE("stage", 1), INT_ATTRIBUTE("STAGE", 1)};
  const struct {
    ps_op op;
    const char *cause;
  } cases[] = {
      {{.name = NULL}, "needs a name"},
      {{.name = "rope"}, "host:9:1: rope: there is no such op"},
      {{.name = "my.op\noutput"}, "letters, digits"},
      {{.name = "my.op", .arg_count = 1}, "array is NULL"},
      {{.name = "my.op", .args = (ps_value[]){7}, .arg_count = 1}, "is value 7"},
      {{.name = "my.op", .result_count = 1}, "type must be given"},
      {{.name = "my.op", .result_count = 1 << 20}, "past the limit"},
      {{.name = "my.op", .result_count = 1, .result_names = (const char *[]){"x"}, .result_types = &small},
       "already defined"},
      {{.name = "my.op", .result_count = 1, .result_names = (const char *[]){"a b"}}, "letters, digits"},
      {{.name = "my.op", .result_count = 2, .result_types = (ps_type[]){small, huge}}, "too large"},
      {{.name = "my.op", .result_count = 1, .result_types = &(ps_type){PS_F32, -1, NULL}}, "axes"},
      {{.name = "my.op", .result_count = 1, .result_types = &(ps_type){99, 0, NULL}}, "element type"},
      {{.name = "my.op", .attributes = &endless, .attribute_count = 1}, "nest at most"},
      {{.name = "my.op", .attributes = twice, .attribute_count = 2}, "given twice"},
      {{.name = "linear", .args = (ps_value[]){0, 1}, .arg_count = 2, .result_count = 1}, "linear: "},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    ps_op given = cases[i].op;
    given.size = sizeof given;
    expect_error(h, ps_module_add_op(h->module, &given, NULL), cases[i].cause);
    assert_int_equal(ps_module_value_count(h->module), 7);
    assert_string_equal(printed(h->module, &h->other_text), h->text.bytes);
  }
}

/* The stage of the op with this name and handle, which the plan must hold once. */
static int stage_of(const ps_plan_view *view, const char *name, const void *handle) {
  int stage = -1, found = 0;
  for (size_t r = 0; r < view->rank_count; r++)
    for (size_t p = 0; p < view->ranks[r]->program_count; p++) {
      const ps_program_view *program = view->ranks[r]->programs[p];
      for (size_t i = 0; i < program->op_count; i++)
        if (strcmp(program->ops[i]->name, name) == 0 && program->ops[i]->handle == handle)
          stage = program->stage, found++;
    }
  assert_int_equal(found, 1);
  return stage;
}

static void handles_reach_forward_and_gradient_ops(void **state) {
  host *h = *state;
  expect_ok(h, add_chain(h->module, h->handles, NULL));
  expect_ok(h, build(h, NULL, "1F1B"));
  const ps_plan_view *view = walk(h);
  for (int i = 2; i < 6; i++)
    assert_int_equal(stage_of(view, "host.layer", &h->handles[i]),
                     stage_of(view, "host.layer_grad", &h->handles[i]));
  assert_int_equal(stage_of(view, "host.layer", &h->handles[2]), 0);
  assert_int_equal(stage_of(view, "host.layer", &h->handles[5]), 1);
  const ps_job *second = &view->ranks[1]->jobs[1];
  assert_int_equal(view->ranks[1]->job_count, 3 * 4 + 1);
  assert_string_equal(ps_job_type_name(second->type), "forward");
  assert_int_equal(second->program->type, PS_JOB_FORWARD);
  assert_int_equal(second->program->input_count, 1);
}

static void hints_move_the_cut(void **state) {
  host *h = *state;
  expect_ok(h, add_chain(h->module, h->handles, &(ps_attribute)INT_ATTRIBUTE(PS_HINT_FORWARD, 1000)));
  expect_ok(h, build(h, NULL, "fthenb"));
  assert_int_equal(stage_of(walk(h), "host.layer", &h->handles[3]), 1);
  assert_true(fabs(walk(h)->makespan - 3 * 2000) < 10);
}

static void a_hint_is_a_number(void **state) {
  host *h = *state;
  expect_ok(h, add_chain(h->module, h->handles, &(ps_attribute)TEXT_ATTRIBUTE(PS_HINT_BYTES, "many")));
  expect_error(h, build(h, NULL, "1f1b"), "host:3:1: host.layer: the hint ps.bytes");
}

static void pp_stage_splits_one_ranks_program(void **state) {
  host *h = *state;
  const char *text =
      "%x = recv {from = 0} : f32[2]\n%y = my.op(%x) : f32[2]\n"
      "%g = my.op_grad(%y) : f32[2]\nsend(%g) {to = 0}\n";
  ps_module_destroy(h->module);
  expect_ok(h, ps_module_parse(h->context, "rank", text, strlen(text), &h->module));
  ps_attribute attributes[] = {INT_ATTRIBUTE("pp_degree", 2), INT_ATTRIBUTE("pp_stage", 1)};
  expect_ok(h, ps_plan_build(h->module, "tag-roles", attributes, 2, &h->plan));
  const ps_rank_view *rank = walk(h)->ranks[0];
  assert_int_equal(rank->rank, 1);
  for (int i = 0; i < 4; i++) assert_int_equal(rank->jobs[i].program->source_ops[0], i);
  ps_module *result;
  attributes[1].key = "pp_stag";
  expect_error(h, ps_module_transform(h->module, "promote", attributes, 2, &result), "attribute 'pp_stag'");
}

static ps_status refuse(void *user, const ps_module *input, ps_module *output, const ps_attribute *attributes,
                        size_t count) {
  (void)input, (void)output;
  *(int64_t *)user = ps_attribute_find(attributes, count, "num_micro_batches")->integer;
  return PS_ERROR_INPUT;
}

static void passes_are_registered_with_one_context(void **state) {
  host *h = *state;
  int64_t seen = 0;
  ps_pass_definition rename = {sizeof rename, "rename", copy_ops, "host.fused"};
  expect_ok(h, add_chain(h->module, h->handles, NULL));
  expect_error(h, build(h, "rename", "1f1b"), "there is no pass 'rename'");
  expect_ok(h, ps_context_register_pass(h->context, &rename));
  expect_error(h, ps_context_register_pass(h->context, &rename), "already");
  expect_ok(h, build(h, "promote, rename", "1f1b"));
  assert_int_equal(stage_of(walk(h), "host.fused_grad", &h->handles[5]), 1);
  expect_ok(h,
            ps_context_register_pass(h->context, &(ps_pass_definition){sizeof rename, "no", refuse, &seen}));
  expect_error(h, build(h, "no", "1f1b"), "the pass 'no' failed");
  assert_int_equal(seen, 3);
  rename.name = "promote";
  expect_error(h, ps_context_register_pass(h->context, &rename), "already");
}

static void a_registered_schedule_is_followed(void **state) {
  host *h = *state;
  ps_schedule_definition phases = {sizeof phases, "phases", 2, true, list_in_phases, NULL};
  expect_ok(h, add_chain(h->module, h->handles, NULL));
  expect_ok(h, ps_context_register_schedule(h->context, &phases));
  expect_ok(h, build(h, NULL, "Phases"));
  const ps_plan_view *view = walk(h);
  assert_string_equal(view->schedule, "phases");
  assert_memory_equal(view->stage_ranks, ((int[]){0, 1, 1, 0}), 4 * sizeof(int));
  const ps_rank_view *rank = view->ranks[0];
  for (size_t i = 2; i < 8; i++) assert_int_equal(rank->jobs[rank->job_count - i].type, PS_JOB_BACKWARD_W);
  phases.name = "AUTO";
  expect_error(h, ps_context_register_schedule(h->context, &phases), "already");
}

/* Each job is a digit for its type, one for its stage and one for its micro-batch. */
static ps_status list_digits(void *user, const ps_schedule_shape *shape, ps_job_lists *lists) {
  (void)shape;
  for (const char *at = *(const char **)user; *at; at += 4)
    ps_job_lists_add(lists, (ps_job_type)(at[0] - '0'), at[1] - '0', at[2] - '0');
  return PS_OK;
}

static void a_faulty_schedule_is_explained(void **state) {
  host *h = *state;
  static const char *const cases[][2] = {
      {"", "stage 0"},
      {"800 ", "lists only forward"},
      {"120 100 ", "lists stage 2"},
      {"100 100 ", "repeats work"},
      {"400 ", "needs 0F0"},
      {"100 400 101 401 ", "missing"},
      {"100 400 101 401 111 110 410 411 ", "can never start"},
  };
  const char *jobs;
  ps_schedule_definition digits = {sizeof digits, "digits", .list = list_digits, .user = &jobs};
  expect_ok(h, ps_context_register_schedule(h->context, &digits));
  ps_layout layout = {sizeof layout, .pp = 2, .micro_batches = 2, .schedule = "digits"};
  for (size_t i = 0; i < COUNT(cases); i++) {
    jobs = cases[i][0];
    expect_error(h, ps_plan_schedule(h->context, &layout, &h->plan), cases[i][1]);
  }
}

static void *compile_repeatedly(void *state) {
  host *h = state;
  ps_status status = add_chain(h->module, h->handles, NULL);
  for (int round = 0; status == PS_OK && round < 50; round++) {
    ps_output output = output_into(&h->text);
    status = build(h, "promote", "zbv");
    if (status == PS_OK) status = ps_plan_write(h->plan, &output);
  }
  return status == PS_OK ? h : NULL;
}

static void threads_with_their_own_contexts_agree(void **state) {
  host *h = compile_repeatedly(*state);
  void *others[4], *result;
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) {
    set_up(&others[i]);
    assert_int_equal(pthread_create(&threads[i], NULL, compile_repeatedly, others[i]), 0);
  }
  for (int i = 0; i < 4; i++) {
    pthread_join(threads[i], &result);
    assert_non_null(result);
    assert_string_equal(((host *)others[i])->text.bytes, h->text.bytes);
    tear_down(&others[i]);
  }
}

#define HOST_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(a_copy_prints_as_the_text_that_was_parsed),
      HOST_TEST(types_are_inferred_and_names_never_collide),
      HOST_TEST(a_refused_op_leaves_no_trace),
      HOST_TEST(handles_reach_forward_and_gradient_ops),
      HOST_TEST(hints_move_the_cut),
      HOST_TEST(a_hint_is_a_number),
      HOST_TEST(pp_stage_splits_one_ranks_program),
      HOST_TEST(passes_are_registered_with_one_context),
      HOST_TEST(a_registered_schedule_is_followed),
      HOST_TEST(a_faulty_schedule_is_explained),
      HOST_TEST(threads_with_their_own_contexts_agree),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
