/* A layout's cuts, step time and memory, from the simulator. */
#ifndef PASSES_CLUSTER_FORECAST_H
#define PASSES_CLUSTER_FORECAST_H

#include "passes/cluster/workload.h"

typedef enum time_use {
  TIME_COMPUTE,
  TIME_RECOMPUTE,
  TIME_COLLECTIVES,
  TIME_IDLE,
  TIME_REPLICAS,
  TIME_OPTIMIZER,
  TIME_USE_COUNT
} time_use;

typedef enum memory_use {
  MEMORY_WEIGHTS,
  MEMORY_GRADIENTS,
  MEMORY_OPTIMIZER,
  MEMORY_ACTIVATIONS,
  MEMORY_RESERVE,
  MEMORY_USE_COUNT
} memory_use;

typedef struct forecast {
  cluster_layout layout;
  int *layers;                           /* on each stage; NULL where the compiler cuts inside them */
  double step, times[TIME_USE_COUNT];    /* in microseconds; those add up to this */
  double peak, memory[MEMORY_USE_COUNT]; /* on the fullest GPU, in whole bytes; likewise */
  state_bytes *states;                   /* on each rank */
  double planned_step;                   /* by its plan, where that has been compiled */
  int fullest_rank;
  bool fits;
} forecast;

/* What can be said without simulating. */
typedef struct outlook {
  double least_step;
  double usual_memory; /* on the average rank, with as few micro-batches in flight as 1F1B has */
} outlook;

outlook find_outlook(arena *scratch, const workload *w, const cluster_layout *l, const model_loads *loads);
/* Balanced cuts that just fail to fit give up time for memory. */
forecast find_forecast(arena *a, const workload *w, const cluster_layout *l, const model_loads *loads);

#endif
