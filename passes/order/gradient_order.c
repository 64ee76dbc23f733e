#include "passes/order/gradient_order.h"

job_list with_gradients_in_order(arena *a, job_list jobs, int stage_count) {
  job_list ordered = {0};
  int *summed = arena_ints(a, (size_t)stage_count, 0), *halved = arena_ints(a, (size_t)stage_count, 0);
  for (int i = 0; i < jobs.count; i++) {
    job j = jobs.items[i];
    halved[j.stage] += j.type == JOB_BACKWARD_B;
    bool overtakes = j.type == JOB_BACKWARD && !j.piece && halved[j.stage] && j.micro_batch > summed[j.stage];
    if (overtakes) {
      job_list_add(a, &ordered, (job){JOB_BACKWARD_B, j.stage, j.micro_batch, 0});
      if (i + 1 < jobs.count && jobs.items[i + 1].type == JOB_SEND_BACKWARD)
        job_list_add(a, &ordered, jobs.items[++i]);
      j.type = JOB_BACKWARD_W;
    }
    if (j.type == JOB_BACKWARD_W) j.micro_batch = summed[j.stage];
    summed[j.stage] += (j.type == JOB_BACKWARD_W || j.type == JOB_BACKWARD) && j.piece <= 1;
    job_list_add(a, &ordered, j);
  }
  return ordered;
}
