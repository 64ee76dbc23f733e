/* Cuts a forward program into stages: runs of ops in program order. Stage s holds the ops from cuts[s] up to
 * cuts[s + 1], so a list of cuts has one more entry than there are stages. */
#ifndef PASSES_PLANNER_PARTITION_H
#define PASSES_PLANNER_PARTITION_H

#include "passes/costs/op_loads.h"

int count_marked_stages(const module *m);
int *marked_cuts(arena *a, const module *m);

typedef struct stage_terms {
  bool recomputes;
  double in_flight; /* how many micro-batches' saved values it holds at once */
  double budget;    /* for those and its fixed memory; 0 for no limit */
} stage_terms;

/* The cuts that minimise the slowest stage's time per micro-batch, its messages and its share of opt
 * included. NULL where no cuts keep within the budgets. A stage is empty only if there are fewer ops than
 * stages. Cuts between layers are taken where they lose at most 1%. */
int *choose_cuts(arena *a, const op_loads *loads, const stage_terms *terms, int stage_count,
                 int micro_batches);

module *apply_cuts(arena *store, const module *m, const int *cuts, int stage_count);
/* Tells the user of cuts that the marks did not give. */
void note_chosen_cuts(arena *scratch, const module *m, const int *cuts, int stage_count);

/* Gives every op of a forward program its stage: by the marks if they give `stage_count` stages, else by
 * estimated cost. */
module *partition(arena *store, const module *m, const ps_layout *layout, int stage_count);

#endif
