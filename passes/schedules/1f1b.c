/* Stage s runs P - s forwards ahead, then alternates.
 *   stage 0: F0 F1 B0 F2 B1 B2
 *   stage 1: F0 B0 F1 B1 F2 B2 */
#include "passes/schedules/schedules.h"

static void list_1f1b(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++)
    list_alternating(p, stage, p->stage_count - stage, WHOLE_BACKWARD);
}

static void list_as_paddle(pipeline *p) {
  list_1f1b(p);
  add_paddle_messages(p);
}

const named_schedule schedule_1f1b = {.name = "1f1b",
                                      .chunks = 1,
                                      .keeps_paddle_messages = true,
                                      .list = list_1f1b,
                                      .list_as_paddle = list_as_paddle};
