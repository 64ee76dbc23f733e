/* Schedules in the CSV of torch.distributed.pipelining: a row for each rank, and cells such as 2F5. */
#ifndef PASSES_ORDER_TORCH_CSV_H
#define PASSES_ORDER_TORCH_CSV_H

#include "ir/base/writer.h"
#include "passes/timing/pipeline.h"

/* The compute jobs of a file. It fails, at the job at fault, unless each is there once and all can finish. */
pipeline *read_torch_csv(arena *a, const char *path);
/* Warns where a stage's weight gradients are not summed in rising micro-batch order. */
void warn_of_gradient_order(const pipeline *p, const char *path);

/* Only the compute jobs. */
void write_torch_csv(writer *out, const pipeline *p);

/* The checks of read_torch_csv. `offsets[rank][i]` is where that job stands in the text. */
void check_written_schedule(const pipeline *p, const source *text, int *const *offsets);
/* Such as "2F5". */
const char *torch_action(arena *a, job j);

#endif
