/* The named schedules. Each fills a pipeline's empty lists with compute jobs. */
#ifndef PASSES_SCHEDULES_SCHEDULES_H
#define PASSES_SCHEDULES_SCHEDULES_H

#include "passes/timing/pipeline.h"

typedef struct named_schedule {
  const char *name, *other_name;
  placement placement;
  int chunks;      /* the default */
  bool any_chunks; /* whether it takes other counts too */
  bool needs_micro_batch_per_stage;
  bool keeps_paddle_messages; /* its messages are placed as Paddle places them, and not by order_messages */
  void (*list)(pipeline *p);
  /* Paddle's job types and order, without opt; NULL where Paddle has no such schedule. */
  void (*list_as_paddle)(pipeline *p);
} named_schedule;

extern const named_schedule schedule_1f1b, schedule_fthenb, schedule_eager1f1b, schedule_interleaved,
    schedule_looped_bfs, schedule_zbh1, schedule_zbh2, schedule_zbvpp, schedule_zbv, schedule_dualpipev;

/* Ends with NULL. */
extern const named_schedule *const named_schedules[];
/* In any letter case; NULL where unknown. */
const named_schedule *find_named_schedule(const char *name);
bool schedule_suits(const named_schedule *schedule, const pipeline *p);
/* The `list` of each named schedule that suits the placement, up to a NULL. */
job_lister **suitable_listers(arena *a, const pipeline *placed);

/* What several schedules share. */

enum { WHOLE_BACKWARD = -1 };
/* Lists a stage that runs `ahead` forwards, then alternates. Each backward_w comes `lag` micro-batches after
 * its backward_b, unless that is WHOLE_BACKWARD. */
void list_alternating(pipeline *p, int stage, int ahead, int lag);

/* Turns a pipeline that has whole backwards, each after its forward, into one with Paddle's recv_forward and
 * send_backward jobs. */
void add_paddle_messages(pipeline *p);

/* Paddle's VPP with split_backward, which it honours only for as many micro-batches as ranks. */
void list_vpp_split_backward(pipeline *p);

/* Moves jobs up in lists of forward, backward_b and backward_w on a V placement, until each rank takes a
 * neighbour's messages in the order in which they are sent. */
void receive_in_turn(pipeline *p);

/* Hands out a stage's jobs of each kind in rising micro-batch order, and drops those past the last. */
typedef struct stage_cursor {
  pipeline *pipeline;
  int stage;
  int forwards, backwards, weights;
} stage_cursor;

void add_next(stage_cursor *cursor, job_type type);

#endif
