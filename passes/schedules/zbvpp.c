/* Any number of chunks in a zigzag, with split backward. As in Paddle there is no formula: the order is
 * searched for, with Paddle's default times, so it depends on the layout alone. rank 0: stages 0, 3, 4 rank
 * 1: stages 1, 2, 5 */
#include "passes/schedules/schedules.h"
#include "passes/search/search.h"

static void list_zbvpp(pipeline *p) {
  enum { FORWARD = 61, BACKWARD_B = 72, BACKWARD_W = 71, LOSS = 34, TRANSFER = 3 };
  stage_costs *costs = unit_costs(p->arena, p->stage_count);
  for (int stage = 0; stage < p->stage_count; stage++) {
    int loss = stage == p->stage_count - 1 ? LOSS : 0;
    costs[stage].forward = FORWARD + loss;
    costs[stage].backward_b = BACKWARD_B + loss;
    costs[stage].backward_w = BACKWARD_W + loss;
    costs[stage].transfer = TRANSFER;
  }
  /* 1F1B's memory. Paddle sets no limit, but takes only as many micro-batches as this holds. */
  search_request request = {p, costs, p->stage_count * costs->forward_memory, OBJECTIVE_MAKESPAN, 0.03};
  p->jobs = search_from_scratch(p->arena, &request).order->jobs;
}

static void list_zbvpp_for_rings(pipeline *p) {
  list_zbvpp(p);
  receive_in_turn(p);
}

const named_schedule schedule_zbvpp = {.name = "zbvpp",
                                       .placement = PLACEMENT_V,
                                       .chunks = 2,
                                       .any_chunks = true,
                                       .list = list_zbvpp,
                                       .list_as_paddle = list_zbvpp_for_rings};
