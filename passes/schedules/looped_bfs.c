/* Each chunk takes all micro-batches before the next one starts (breadth first).
 *   rank 0: 0F0 0F1 2F0 2F1 2B0 2B1 0B0 0B1
 *   rank 1: 1F0 1F1 3F0 3F1 3B0 3B1 1B0 1B1 */
#include "passes/schedules/schedules.h"

static void list_looped_bfs(pipeline *p) {
  for (int stage = 0; stage < p->stage_count; stage++)
    for (int i = 0; i < p->micro_batches; i++) add_job(p, JOB_FORWARD, stage, i);
  for (int stage = p->stage_count - 1; stage >= 0; stage--)
    for (int i = 0; i < p->micro_batches; i++) add_job(p, JOB_BACKWARD, stage, i);
}

const named_schedule schedule_looped_bfs = {
    .name = "looped-bfs", .chunks = 2, .any_chunks = true, .list = list_looped_bfs};
