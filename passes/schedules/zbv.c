/* Two chunks in a V, with split backward: 1F1B's memory, and no idle time when all jobs take as long.
 *   rank 0: 0F0 0F1 0F2 3F0 3I0 3W0 3F1 3I1 3W1 0I0 0W0 3F2 3I2 3W2 0I1 0W1 0I2 0W2
 *   rank 1: 1F0 2F0 1F1 2F1 2I0 2W0 1F2 1I0 1W0 2F2 2I1 2W1 1I1 2I2 1I2 1W1 2W2 1W2 */
#include "passes/schedules/schedules.h"

static void add_both_gradients(stage_cursor *c) {
  add_next(c, JOB_BACKWARD_B);
  add_next(c, JOB_BACKWARD_W);
}

static void add_round(stage_cursor *c) {
  add_next(c, JOB_FORWARD);
  add_both_gradients(c);
}

static void list_rank(pipeline *p, int rank) {
  int ranks = p->rank_count;
  /* Fewer micro-batches than fill the V get the full list, less the jobs that they lack. */
  int rounds = p->micro_batches > 2 * ranks - 1 ? p->micro_batches : 2 * ranks - 1;
  stage_cursor down = {.pipeline = p, .stage = rank}, up = {.pipeline = p, .stage = 2 * ranks - 1 - rank};
  /* Filling. */
  while (down.forwards < 2 * (ranks - rank) - 1) add_next(&down, JOB_FORWARD);
  while (up.forwards < rank) {
    add_next(&up, JOB_FORWARD);
    add_next(&down, JOB_FORWARD);
  }
  while (up.forwards < ranks) add_round(&up);
  /* Steady. */
  while (up.forwards < rounds) {
    add_round(&down);
    add_round(&up);
  }
  /* Draining: input gradients first. */
  while (up.backwards < rounds) {
    add_next(&down, JOB_BACKWARD_B);
    add_next(&up, JOB_BACKWARD_B);
  }
  while (down.backwards < rounds) add_both_gradients(&down);
  while (up.weights < rounds) add_next(&up, JOB_BACKWARD_W);
  while (down.weights < rounds) add_next(&down, JOB_BACKWARD_W);
}

static void list_zbv(pipeline *p) {
  for (int rank = 0; rank < p->rank_count; rank++) list_rank(p, rank);
}

const named_schedule schedule_zbv = {.name = "zbv", .placement = PLACEMENT_V, .chunks = 2, .list = list_zbv};
