/* Twice 1F1B's forwards ahead, and weight gradients (W) put off by 2s micro-batches: with equal times no rank
 * idles between its first job and its last.
 *   stage 0: F0 F1 F2 I0 W0 F3 I1 W1 I2 W2 I3 W3
 *   stage 1: F0 I0 F1 I1 F2 I2 W0 F3 I3 W1 W2 W3 */
#include "passes/schedules/schedules.h"

static void list_zbh2(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++)
    list_alternating(p, stage, 2 * (p->stage_count - stage) - 1, 2 * stage);
}

const named_schedule schedule_zbh2 = {.name = "zbh2", .chunks = 1, .list = list_zbh2};
