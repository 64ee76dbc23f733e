/* All forwards, then all backwards (GPipe).
 *   stage 0: F0 F1 F2 B0 B1 B2
 *   stage 1: F0 F1 F2 B0 B1 B2 */
#include "passes/schedules/schedules.h"

static void list_fthenb(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++)
    list_alternating(p, stage, p->micro_batches, WHOLE_BACKWARD);
}

const named_schedule schedule_fthenb = {
    .name = "fthenb", .other_name = "gpipe", .chunks = 1, .list = list_fthenb, .list_as_paddle = list_fthenb};
