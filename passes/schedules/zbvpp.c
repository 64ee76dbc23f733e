/* Any number of chunks in a zigzag, with split backward. As in Paddle there is no formula: the order is
 * searched for, with Paddle's default times, so it depends on the layout alone. rank 0: stages 0, 3, 4 rank
 * 1: stages 1, 2, 5 */
#include "passes/schedules/schedules.h"
#include "passes/search/search.h"

static search_request request_for(const pipeline *p, int loss_time) {
  enum { FORWARD = 61, BACKWARD_B = 72, BACKWARD_W = 71, TRANSFER = 3 };
  stage_costs *costs = unit_costs(p->arena, p->stage_count);
  for (int stage = 0; stage < p->stage_count; stage++) {
    int loss = stage == p->stage_count - 1 ? loss_time : 0;
    costs[stage].forward = FORWARD + loss;
    costs[stage].backward_b = BACKWARD_B + loss;
    costs[stage].backward_w = BACKWARD_W + loss;
    costs[stage].transfer = TRANSFER;
  }
  /* 1F1B's memory. Paddle sets no limit, but takes only as many micro-batches as this holds. */
  return (search_request){p,    costs, p->stage_count * costs->forward_memory, OBJECTIVE_MAKESPAN, 0.03,
                          NULL, 0};
}

/* Paddle's slow last stage leaves the other ranks slack, in which a search would put jobs in any order. So
 * that the result suits equal stages too, it starts from an order for those. */
static void list_zbvpp(pipeline *p) {
  enum { LOSS = 34 };
  search_request equal = request_for(p, 0), paddles = request_for(p, LOSS);
  p->jobs = search_from(p->arena, &paddles, search_from(p->arena, &equal, NULL).order).order->jobs;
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
