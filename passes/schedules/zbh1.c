/* 1F1B in which stage s puts its weight gradients (W) off by s micro-batches, so that input gradients (I)
 * leave sooner. Stage 0 has nobody to hurry for.
 *   stage 0: F0 F1 B0 F2 B1 B2
 *   stage 1: F0 I0 F1 I1 W0 F2 I2 W1 W2 */
#include "passes/schedules/schedules.h"

static void list_zbh1(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++)
    list_alternating(p, stage, p->stage_count - stage, stage ? stage : WHOLE_BACKWARD);
}

/* Paddle keeps the first s weight gradients to the very end, and splits no other backward but the last. */
static void list_stage_as_paddle(pipeline *p, int stage) {
  int ahead = min_int(p->stage_count - stage, p->micro_batches), last = p->micro_batches - 1;
  for (int i = 0; i < ahead; i++) add_job(p, JOB_FORWARD, stage, i);
  for (int i = 0; i <= last; i++) {
    add_job(p, i < stage || (stage > 0 && i == last) ? JOB_BACKWARD_B : JOB_BACKWARD, stage, i);
    if (i + ahead <= last) add_job(p, JOB_FORWARD, stage, i + ahead);
  }
  if (stage > 0) add_job(p, JOB_BACKWARD_W, stage, last);
  for (int i = 0; i < min_int(stage, last); i++) add_job(p, JOB_BACKWARD_W, stage, i);
}

static void list_as_paddle(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++) list_stage_as_paddle(p, stage);
}

const named_schedule schedule_zbh1 = {
    .name = "zbh1", .chunks = 1, .list = list_zbh1, .list_as_paddle = list_as_paddle};
