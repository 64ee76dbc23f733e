/* usage: check_delays TRANSPORT SCHEDULE CHUNKS RUNS
 * Trains one program on three ranks again and again, each time with other seeded delays between the jobs.
 * Every run must end with the first's bits, and allocate nothing in a step. Prints a hash of the bits. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/transport/waiting.h"
#include "tests/support/group_suite.h"

/* With a tied weight, a value that skips stages, dropout and clipping. */
static const char PROGRAM[] =
    "%x = input : f32[4, 8]\n"
    "%a = param : f32[8, 8]\n %b = param : f32[8, 8]\n %c = param : f32[8, 8]\n %d = param : f32[8, 8]\n"
    "%h1 = linear(%x, %a)\n %t1 = tanh(%h1)\n"
    "%h2 = linear(%t1, %b)\n %t2 = dropout(%h2) {p = 0.25}\n"
    "%h3 = linear(%t2, %c)\n %t3 = gelu(%h3)\n"
    "%h4 = linear(%t3, %d)\n %t4 = add(%h4, %t1)\n"
    "%h5 = linear(%t4, %b)\n %t5 = silu(%h5)\n"
    "%h6 = linear(%t5, %a)\n %squares = mul(%h6, %h6)\n %total = sum(%squares)\n"
    "minimize(%total) {optimizer = \"adamw\", lr = 0.01, clip_norm = 0.5}\n";

enum { RANKS = 3, STEPS = 2 };

typedef struct job_of_runs {
  const ps_plan *plan;
  const device_table *device;
  int runs;
} job_of_runs;

static _Thread_local int64_t allocations;

static void *counting_reallocate(void *user, void *block, size_t bytes) {
  (void)user;
  allocations += bytes > 0;
  if (bytes) return realloc(block, bytes);
  free(block);
  return NULL;
}

static uint32_t draw(uint64_t *state) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (uint32_t)(*state >> 33);
}

static void fill_floats(float *numbers, int count, uint64_t seed) {
  for (int i = 0; i < count; i++) numbers[i] = (float)(draw(&seed) % 2001) / 2000 - 0.5F;
}

static void fill_input(void *user, int index, int64_t step, int micro_batch, void *host) {
  (void)user, (void)index;
  fill_floats(host, 32, (uint64_t)(100 * step + micro_batch));
}

static void dawdle(void *user, int64_t step, job done, job_times times) {
  (void)step, (void)done, (void)times;
  if (draw(user) % 8 == 0) sleep_seconds(draw(user) % 300 * 1e-6);
}

static uint64_t train(const launched_rank *self, const job_of_runs *work, int run) {
  arena *a = arena_new(self->arena);
  uint64_t state = (uint64_t)run * RANKS + (uint64_t)self->rank, hash = 0;
  interpreter *it = interpreter_load(
      a, &(interpreter_options){
             .plan = work->plan,
             .rank = &work->plan->ranks[self->rank],
             .device = work->device->open(a, 0, 1),
             .group = self->world,
             .hooks = {.fill_input = fill_input, .job_done = run ? dawdle : NULL, .user = &state}});
  rank_tensors parameters = interpreter_parameters(it);
  for (const rank_tensor *t = parameters.items; t != parameters.items + parameters.count; t++)
    fill_floats(t->buffer, 64, (uint64_t)t->name[0]);
  int64_t before = allocations;
  for (int step = 1; step <= STEPS; step++) RANK_CHECK(self, interpreter_step(it, step).loss > 0);
  RANK_CHECK(self, allocations == before);
  for (const rank_tensor *t = parameters.items; t != parameters.items + parameters.count; t++)
    if (!t->is_copy) hash += name_hash(t->buffer, 64 * sizeof(float));
  arena_free(a);
  return hash;
}

static void train_often(const launched_rank *self, void *user) {
  const job_of_runs *work = user;
  uint64_t first = train(self, work, 0);
  for (int run = 1; run <= work->runs; run++) RANK_CHECK(self, train(self, work, run) == first);
  rank_ok(self, ps_group_all_reduce(self->world, &first, &first, 1, PS_I64, PS_SUM, NULL));
  if (self->rank == 0) printf("%016" PRIx64 "\n", first);
}

static void destroy_module(void *m) { ps_module_destroy(m); }
static void destroy_plan(void *plan) { ps_plan_destroy(plan); }

static void compile_and_launch(arena *a, char **arguments) {
  ps_layout layout = {.size = sizeof layout,
                      .pp = RANKS,
                      .micro_batches = 6,
                      .schedule = arguments[2],
                      .chunks = (int)strtol(arguments[3], NULL, 10)};
  ps_module *m;
  ps_plan *plan;
  fail_unless_ok(a->context, ps_module_parse(a->context, "delays.pir", PROGRAM, strlen(PROGRAM), &m));
  arena_defer(a, destroy_module, m);
  fail_unless_ok(a->context, ps_plan_compile(m, &layout, &plan));
  arena_defer(a, destroy_plan, plan);
  job_of_runs work = {plan, device_table_named(a, "cpu"), (int)strtol(arguments[4], NULL, 10)};
  launch(a, &(launch_request){.options = {.transport = arguments[1], .ranks = RANKS, .timeout = 60},
                              .plan = plan,
                              .body = train_often,
                              .user = &work});
}

int main(int count, char **arguments) {
  if (count != 5) return 2;
  ps_context *context = ps_context_create(
      &(ps_context_options){.size = sizeof(ps_context_options), .reallocate = counting_reallocate});
  trap t;
  if (TRAP(context, &t)) compile_and_launch(&t.scratch, arguments);
  ps_status status = trap_close(&t);
  if (status != PS_OK) fprintf(stderr, "error: %s\n", ps_context_error(context));
  ps_context_destroy(context);
  return status != PS_OK;
}
