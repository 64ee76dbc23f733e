/* From one rank's program to that rank's plan. */
#ifndef PASSES_DRIVER_COMPILE_RANK_H
#define PASSES_DRIVER_COMPILE_RANK_H

#include "ir/plan/plan.h"

/* The verified plan of pipeline rank `rank`, in a new arena below `parent`. */
ps_plan *compile_rank(arena *parent, const module *m, const ps_layout *layout, int rank);

/* The plan of all ranks, for a whole program that is differentiated already or is in another dialect. */
ps_plan *compile_graph(arena *parent, const module *m, const ps_layout *layout);

#endif
