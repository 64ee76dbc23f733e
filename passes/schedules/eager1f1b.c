/* 1F1B with 2(P - s) - 1 forwards ahead, so that a transfer has a whole job's time in which to arrive.
 *   stage 0: F0 F1 F2 B0 F3 B1 B2 B3
 *   stage 1: F0 B0 F1 B1 F2 B2 F3 B3 */
#include "passes/schedules/schedules.h"

static void list_eager1f1b(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++)
    list_alternating(p, stage, 2 * (p->stage_count - stage) - 1, WHOLE_BACKWARD);
}

const named_schedule schedule_eager1f1b = {
    .name = "eager1f1b", .chunks = 1, .list = list_eager1f1b, .list_as_paddle = list_eager1f1b};
