/* What each stage's jobs cost. A plan keeps them, so that its timeline can be drawn from the file alone. */
#ifndef IR_PLAN_STAGE_COSTS_H
#define IR_PLAN_STAGE_COSTS_H

#include "ir/base/json.h"
#include "ir/base/writer.h"

/* One micro-batch on one stage, in any one unit of time and any one of memory. */
typedef struct stage_costs {
  double forward, backward_b, backward_w;
  double transfer;    /* the delay of a message between this stage and the next, if that is on another rank */
  double reduce_grad; /* once a step, beside the rank's other jobs; its opt waits for it */
  double forward_memory;                       /* taken when forward starts */
  double backward_b_memory, backward_w_memory; /* added when each ends, so negative */
  double fixed_memory;                         /* held all through the step, whatever the order */
  double opt;                                  /* once a step */
} stage_costs;

/* As a plan's "costs". */
void write_stage_costs(writer *out, const stage_costs *costs, int stage_count);
stage_costs *read_stage_costs(arena *a, const json_document *document, const cJSON *object, int stage_count);

#endif
