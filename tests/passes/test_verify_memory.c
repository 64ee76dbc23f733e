/* The memory check must refuse maps that the placement would never make. */
#include <string.h>

#include "ir/base/memory_map.h"
#include "passes/verifier/verify.h"
#include "tests/support/support.h"

static const char program[] =
    "%x = input : f32[4, 6]\n"
    "%w = param : f32[6, 6]\n"
    "%v = param : f32[6, 6]\n"
    "%a = linear(%x, %w)\n"
    "%b = scale(%a) {by = 2}\n"
    "%c = scale(%b) {by = 3}\n"
    "%d = linear(%c, %v)\n"
    "%loss = mean(%d) {stage = 1}\n"
    "minimize(%loss) {optimizer = \"sgd\", lr = 0.1}\n";

typedef struct subject {
  memory_map *map;
  const module *forward;
  slot *slots; /* of `forward` */
} subject;

static slot *slot_of(subject s, const char *name) {
  int v = 0;
  while (strcmp(s.forward->values[v].name, name) != 0) v++;
  return &s.slots[v];
}

static void leave_alone(subject s) { (void)s; }
static void share_scratch(subject s) { *slot_of(s, "b") = *slot_of(s, "a"); }
static void leave_the_frame(subject s) { slot_of(s, "c")->offset += 4096; }
static void move_a_kept_value(subject s) { *slot_of(s, "v") = *slot_of(s, "w"); }
static void shrink_the_arena(subject s) { s.map->peak_bytes -= BUFFER_ALIGNMENT; }

static void reuse_while_sending(subject s) {
  int64_t *sent = &s.map->frame_offsets[slot_of(s, "d")->frame];
  sent[s.map->frame_count] = sent[0];
}

static void put_a_frame_on_scratch(subject s) {
  s.map->frame_offsets[slot_of(s, "d")->frame] = slot_of(s, "a")->offset;
}

typedef struct damage {
  void (*apply)(subject s);
} damage;

static void destroy_plan(void *plan) { ps_plan_destroy(plan); }

static void verify_damaged(arena *a, void *data) {
  ps_layout layout = {.size = sizeof layout, .pp = 2, .micro_batches = 4};
  ps_plan *plan;
  fail_unless_ok(a->context, ps_plan_compile(parse_text(a, program), &layout, &plan));
  arena_defer(a, destroy_plan, plan);
  rank_plan *rank = &plan->ranks[0];
  int forward = plan_program_index(plan, (job){.type = JOB_FORWARD});
  ((damage *)data)
      ->apply(
          (subject){(memory_map *)rank->memory, rank->programs[forward].body, rank->memory->slots[forward]});
  shared_names names = number_shared_names(a, rank);
  verify_memory(a, plan, rank, &names);
}

static void test_damaged_maps_are_refused(void **state) {
  (void)state;
  expect_success(verify_damaged, &(damage){leave_alone});
  expect_failure(verify_damaged, &(damage){share_scratch}, "%b is written over a value that is still needed");
  expect_failure(verify_damaged, &(damage){leave_the_frame}, "%c lies outside");
  expect_failure(verify_damaged, &(damage){move_a_kept_value}, "kept in one place, and taken from another");
  expect_failure(verify_damaged, &(damage){shrink_the_arena}, "lies outside");
  expect_failure(verify_damaged, &(damage){reuse_while_sending}, "still being sent");
  expect_failure(verify_damaged, &(damage){put_a_frame_on_scratch}, "reuses a buffer that is still needed");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_damaged_maps_are_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
