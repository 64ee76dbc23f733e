/* The layouts that a workload leaves open. */
#ifndef PASSES_CLUSTER_CANDIDATES_H
#define PASSES_CLUSTER_CANDIDATES_H

#include "passes/cluster/forecast.h"

typedef struct candidate {
  cluster_layout layout;
  const model_loads *loads;
  outlook outlook;
  int mesh; /* numbers the combinations of tp, pp, dp and ep, from 0 */
  int number;
} candidate;

typedef struct candidates {
  candidate *items;
  int count, mesh_count;
} candidates;

/* Fails where there is none, and says what stood in the way. */
candidates list_candidates(arena *a, const workload *w);

#endif
