/* What is done with a module or a plan once a reader has accepted it. */
#include <string.h>

#include "ir/mesh_ops.h"
#include "passes/driver/join_ranks.h"
#include "pipesplit/schedule.h"
#include "pipesplit/show.h"
#include "runtime/data/catalog.h"
#include "tests/fuzz/fuzz.h"

/* With so little memory, no op has much work to do. */
enum { MOST_BYTES = 96 << 10, MOST_PROCESSES = 8, MOST_JOBS = 400, PATIENCE_SECONDS = 30 };

static void destroy_module(void *m) { ps_module_destroy(m); }
static void destroy_plan(void *plan) { ps_plan_destroy(plan); }

ps_module *parse_program(trial *t, bytes text) {
  ps_module *m;
  fail_unless_ok(t->context, ps_module_parse(t->context, "input", text.start, text.length, &m));
  arena_defer(t->arena, destroy_module, m);
  return m;
}

ps_plan *own_plan(trial *t, ps_status status, ps_plan *const *plan) {
  fail_unless_ok(t->context, status);
  arena_defer(t->arena, destroy_plan, *plan);
  return *plan;
}

ps_plan *compile_program(trial *t, const ps_module *m, ps_layout layout) {
  ps_plan *plan;
  layout.size = sizeof layout;
  ps_status status = ps_plan_compile(m, &layout, &plan);
  expect(t, status != PS_ERROR_PROOF || layout.pp <= 1, "the compiler's plan of a whole program is proved");
  return own_plan(t, status, &plan);
}

ps_plan *read_plans(trial *t, const char *const *paths, size_t count) {
  ps_plan *plan;
  return own_plan(t, ps_plan_read(t->context, paths, count, &plan), &plan);
}

ps_layout choose_layout(trial *t) {
  static const char *const schedules[] = {"1f1b", "fthenb", "eager1f1b", "interleaved", "looped-bfs", "zbh1",
                                          "zbh2", "zbvpp",  "zbv",       "dualpipev",   "auto"};
  ps_layout layout = {.size = sizeof layout};
  layout.pp = choose(t, 5);
  layout.micro_batches = choose(t, 5);
  layout.schedule = schedules[choose(t, sizeof schedules / sizeof *schedules)];
  layout.chunks = choose(t, 3);
  if (!layout.pp) layout.pp = 1;
  return layout;
}

static bool gather(void *out, const char *text, size_t length) {
  write_bytes(out, text, length);
  return true;
}

static bytes print(trial *t, const ps_module *m) {
  writer out = {.arena = t->arena};
  expect(t, ps_module_print(m, &(ps_output){.write = gather, .user = &out}) == PS_OK, "a module is printed");
  return (bytes){writer_text(&out), out.length};
}

void check_printing(trial *t, const ps_module *m) {
  bytes first = print(t, m);
  ps_module *again;
  expect(t, ps_module_parse(t->context, "printed", first.start, first.length, &again) == PS_OK,
         "a printed module is parsed again");
  arena_defer(t->arena, destroy_module, again);
  bool respelt = strstr(first.start, "\\u00"); /* a byte that was not UTF-8, in a key of JSON */
  expect(t, respelt || strcmp(first.start, print(t, again).start) == 0, "a printed module prints as itself");
}

const char *check_writing(trial *t, ps_plan *plan, const char *name) {
  writer out = {.arena = t->arena};
  expect(t, ps_plan_write(plan, &(ps_output){.write = gather, .user = &out}) == PS_OK, "a plan is written");
  const char *path = put_file(t, name, (bytes){out.bytes, out.length});
  ps_plan *again;
  expect(t, ps_plan_read(t->context, &path, 1, &again) == PS_OK, "a written plan is read again");
  expect(t, ps_plan_verify(again, NULL) == PS_OK, "a written plan is proved again");
  ps_plan_destroy(again);
  return path;
}

void check_showing(trial *t, ps_plan *plan) {
  ps_output output = {.write = gather, .user = &(writer){.arena = t->arena}};
  for (ps_show_format format = PS_SHOW_TEXT; format <= PS_SHOW_TABLE; format++)
    ps_plan_show(plan, &(ps_show_options){.size = sizeof(ps_show_options), .format = format}, &output);
  ps_plan_write_torch_csv(plan, &output);
}

static bool is_small(const ps_plan *plan) {
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++)
    if (rank->peak_bytes > MOST_BYTES || rank->jobs.count > MOST_JOBS) return false;
  return plan->layout.pp * layout_grid_size(&plan->layout) <= MOST_PROCESSES;
}

/* Paddle's programs do not say how their parameters start. */
static void give_zero_weights(arena *a, const ps_plan *plan, ps_run_options *options) {
  const held_tensors *parameters = &catalog_of(a, plan)->parameters;
  ps_named_tensor *weights = arena_alloc(a, (size_t)parameters->count, sizeof *weights);
  const void *zeros = arena_alloc(a, MOST_BYTES, 1);
  for (int i = 0; i < parameters->count; i++) {
    const type *whole = &parameters->items[i].whole;
    weights[i] =
        (ps_named_tensor){parameters->items[i].name, (ps_dtype)whole->dtype, whole->rank, whole->dims, zeros};
  }
  options->weight_tensors = weights;
  options->weight_count = (size_t)parameters->count;
}

static bool read_tensor(void *sum, const ps_named_tensor *tensor) {
  int64_t size = dtype_size((dtype)tensor->dtype);
  for (int i = 0; i < tensor->rank; i++) size *= tensor->shape[i];
  for (int64_t i = 0; i < size; i++) *(char *)sum ^= ((const char *)tensor->data)[i];
  return true;
}

static bool read_output(void *sum, int64_t step, int64_t micro_batch, const ps_named_tensor *tensor) {
  return step > 0 && micro_batch >= 0 && read_tensor(sum, tensor);
}

bool run_if_small(trial *t, ps_plan *plan, ps_run_options options) {
  if (!is_small(plan)) return false;
  if (plan->kind == PLAN_OF_RANKS) {
    const ps_plan *joined = join_ranks(t->arena, plan, true);
    if (!is_small(joined)) return false;
    give_zero_weights(t->arena, joined, &options);
  }
  char sum = 0;
  options.size = sizeof options;
  options.threads = 1;
  options.timeout = PATIENCE_SECONDS;
  options.random_data = true;
  options.on_output = read_output;
  options.on_parameter = read_tensor;
  options.user = &sum;
  ps_status status = ps_run(plan, &options);
  expect(t, status != PS_ERROR_TIMEOUT, "a proved plan does not hang");
  expect(t, status != PS_ERROR_MEMORY, "a small plan runs in little memory");
  return status == PS_OK;
}
