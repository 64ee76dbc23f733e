/* A transformer as the trainers built on PyTorch run it: kernel by kernel, each launched from Python. */
#ifndef PASSES_CLUSTER_TORCH_LOADS_H
#define PASSES_CLUSTER_TORCH_LOADS_H

#include "passes/cluster/workload.h"

/* Where those trainers differ. */
typedef struct torch_habits {
  state_bytes whole, divided; /* for a parameter: what each replica holds, and what they share out */
  bool gathers_each_pass;     /* and reduces the gradients of each micro-batch, not just of each step */
  bool hides_tensor_traffic;  /* tensor parallelism's collectives run beside the products */
  bool keeps_gathered_inputs; /* with sequence parallelism; otherwise backward gathers them again */
  bool remakes_half;          /* selective recomputation is of every other product, and not of attention */
  double bytes_per_logit;     /* that the loss reads and writes, forward and backward */
} torch_habits;

model_loads find_torch_loads(const workload *w, const cluster_layout *l, const torch_habits *habits);

#endif
