/* Two chunks in a V. When steady, each forward is paired with a whole backward of the other chunk; backward
 * is split only while filling and draining. rank 0: 0F0 0F1 0F2 3F0 3I0 3W0 3F1 0F3 3B1 3F2 0B0 3B2 3F3 0B1
 * 3B3 0I2 0W2 0I3 0W3 rank 1: 1F0 2F0 1F1 2F1 1F2 2B0 2F2 1B0 1F3 2B1 2F3 1B1 2B2 1B2 2I3 1I3 2W3 1W3 */
#include "passes/schedules/schedules.h"

/* The last backwards alternate between the chunks, then are the first chunk's alone. Those after the first
 * `rank + 1` are split, and their weight gradients follow in the same order. */
static void drain(stage_cursor *down, stage_cursor *up, int rank, int ranks_below) {
  pipeline *p = down->pipeline;
  stage_cursor **owed = arena_alloc(p->arena, (size_t)p->rank_count, sizeof *owed);
  int owed_count = 0, paid = 0;
  for (int i = 0; i < 2 * (rank + 1); i++) {
    stage_cursor *c = i % 2 ? down : up;
    add_next(c, i > rank ? JOB_BACKWARD_B : JOB_BACKWARD);
    if (i > rank) owed[owed_count++] = c;
  }
  for (int i = 0; i < ranks_below; i++) {
    add_next(owed[paid++], JOB_BACKWARD_W);
    add_next(down, JOB_BACKWARD_B);
    owed[owed_count++] = down;
  }
  while (paid < owed_count) add_next(owed[paid++], JOB_BACKWARD_W);
}

static void add_pair(stage_cursor *forward, stage_cursor *backward) {
  add_next(forward, JOB_FORWARD);
  add_next(backward, JOB_BACKWARD);
}

static void list_rank(pipeline *p, int rank) {
  int ranks_below = p->rank_count - 1 - rank;
  stage_cursor down = {.pipeline = p, .stage = rank},
               up = {.pipeline = p, .stage = p->stage_count - 1 - rank};
  /* Filling. */
  while (down.forwards < 2 * ranks_below) add_next(&down, JOB_FORWARD);
  while (up.forwards <= rank) {
    add_next(&down, JOB_FORWARD);
    add_next(&up, JOB_FORWARD);
  }
  while (up.backwards < ranks_below) {
    add_next(&up, JOB_BACKWARD_B);
    add_next(&up, JOB_BACKWARD_W);
    add_next(&up, JOB_FORWARD);
  }
  /* Steady; the first chunk runs out of forwards before the second. */
  while (up.forwards < p->micro_batches) {
    add_pair(&down, &up);
    add_pair(&up, &down);
  }
  drain(&down, &up, rank, ranks_below);
}

static void list_dualpipev(pipeline *p) {
  for (int rank = 0; rank < p->rank_count; rank++) list_rank(p, rank);
}

const named_schedule schedule_dualpipev = {.name = "dualpipev",
                                           .placement = PLACEMENT_V,
                                           .chunks = 2,
                                           .needs_micro_batch_per_stage = true,
                                           .list = list_dualpipev};
