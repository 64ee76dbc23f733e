/* A step writes up to peak_bytes, and not a byte further: measured on an arena filled with a marker. */
#include <string.h>

#include "ir/base/memory_map.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/launch/launch.h"
#include "tests/support/support.h"

enum { MARKER = 0xa5, GUARD_BYTES = 4096, RANKS = 2 };

static const char program[] =
    "%x = input : f32[5, 24]\n"
    "%u = param : f32[40, 24]\n"
    "%v = param : f32[24, 40]\n"
    "%w = param : f32[24, 24]\n"
    "%a = linear(%x, %u)\n"
    "%b = gelu(%a)\n"
    "%c = linear(%b, %v)\n"
    "%d = tanh(%c)\n"
    "%e = linear(%d, %w)\n"
    "%f = add(%e, %c)\n"
    "%g = linear(%f, %u)\n"
    "%loss = mean(%g)\n"
    "minimize(%loss) {optimizer = \"adamw\", lr = 0.1, clip_norm = 1}\n";

typedef struct measurement {
  ps_layout layout;
  const ps_plan *plan;
  int64_t high_water[RANKS];
} measurement;

/* The CPU device, but for its arena. */
typedef struct watched_table {
  device_table table;
  const device_table *cpu;
  int64_t persistent_bytes;
  unsigned char *memory;
} watched_table;

static void *start_watched(device *d, int64_t bytes) {
  watched_table *watched = (watched_table *)d->table;
  watched->memory = watched->cpu->start(d, bytes + GUARD_BYTES);
  memset(watched->memory + watched->persistent_bytes, MARKER,
         (size_t)(bytes + GUARD_BYTES - watched->persistent_bytes));
  return watched->memory;
}

static void fill_with_zeros(void *user, int index, int64_t step, int micro_batch, void *host) {
  (void)user, (void)index, (void)step, (void)micro_batch;
  memset(host, 0, sizeof(float[5][24]));
}

static void run_rank(const launched_rank *self, void *user) {
  measurement *m = user;
  const rank_plan *rank = &m->plan->ranks[self->rank];
  const device_table *cpu = device_table_named(self->arena, "cpu");
  watched_table *watched = arena_alloc(self->arena, 1, sizeof *watched);
  *watched = (watched_table){*cpu, cpu, rank->memory->persistent_bytes, NULL};
  watched->table.start = start_watched;
  interpreter_options options = {
      .plan = m->plan, .rank = rank, .group = self->world, .hooks.fill_input = fill_with_zeros};
  options.device = cpu->open(self->arena, 0, 1);
  options.device->table = &watched->table;
  interpreter_step(interpreter_load(self->arena, &options), 1);
  int64_t end = rank->peak_bytes + GUARD_BYTES;
  while (watched->memory && watched->memory[end - 1] == MARKER) end--;
  m->high_water[self->rank] = (end + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
}

static void measure(arena *a, void *data) {
  measurement *m = data;
  ps_plan *plan;
  fail_unless_ok(a->context, ps_plan_compile(parse_text(a, program), &m->layout, &plan));
  arena_adopt(a, plan->arena);
  m->plan = plan;
  launch(a, &(launch_request){.options.ranks = RANKS, .plan = plan, .body = run_rank, .user = m});
  for (int r = 0; r < RANKS; r++) assert_int_equal(m->high_water[r], plan->ranks[r].peak_bytes);
}

static void test_high_water_mark_is_peak_bytes(void **state) {
  (void)state;
  static const char *const schedules[] = {"1f1b", "fthenb",    "interleaved", "zbh1",
                                          "zbv",  "dualpipev", "auto"};
  for (size_t i = 0; i < 2 * sizeof schedules / sizeof *schedules; i++) {
    measurement m = {.layout = {.size = sizeof m.layout,
                                .pp = RANKS,
                                .micro_batches = 5,
                                .schedule = schedules[i / 2],
                                .recompute = i % 2}};
    expect_success(measure, &m);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_high_water_mark_is_peak_bytes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
