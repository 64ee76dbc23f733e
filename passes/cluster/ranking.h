/* The search: the fastest layouts that fit, and those that came nearest to fitting. */
#ifndef PASSES_CLUSTER_RANKING_H
#define PASSES_CLUSTER_RANKING_H

#include "passes/cluster/forecast.h"

typedef struct ranking {
  forecast *items; /* those that fit come first, and each kind by its time */
  int count, fitting;
  int considered;
} ranking;

/* At most `most` that fit, from as many meshes as there are. */
ranking rank_layouts(arena *a, const workload *w, int most);

#endif
