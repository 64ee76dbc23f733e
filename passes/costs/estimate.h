/* Costs from shapes alone, in microseconds on a nominal processor. */
#ifndef PASSES_COSTS_ESTIMATE_H
#define PASSES_COSTS_ESTIMATE_H

#include "ir/plan/plan.h"
#include "passes/costs/hardware.h"

/* One micro-batch of a forward op, with the gradient work that it gives rise to. */
typedef struct op_costs {
  double forward, backward_b, backward_w;
  double opt;         /* once a step, for a parameter */
  double reduce_grad; /* likewise, with replicas */
  double gather;      /* the part of opt that is the replicas' traffic */
} op_costs;

static inline void add_op_costs(op_costs *sum, op_costs t) {
  *sum =
      (op_costs){sum->forward + t.forward, sum->backward_b + t.backward_b,   sum->backward_w + t.backward_w,
                 sum->opt + t.opt,         sum->reduce_grad + t.reduce_grad, sum->gather + t.gather};
}

op_costs *estimate_ops(arena *a, const module *forward_program);
/* In microseconds. */
double estimate_work(double flops, double bytes);

link_costs estimate_link(void);

#endif
