/* A layout as our own compiler takes it. */
#ifndef PASSES_CLUSTER_OWN_PLANS_H
#define PASSES_CLUSTER_OWN_PLANS_H

#include "passes/cluster/forecast.h"

ps_layout own_layout(const workload *w, const cluster_layout *l);
/* As ps_layout's `layers`; NULL where the cuts are the compiler's. */
const char *spell_layers(arena *a, const cluster_layout *l, const int *layers);
/* The verified plan, with the forecast's cuts, in a new arena below `parent`. It borrows nothing. */
ps_plan *compile_forecast(arena *parent, const workload *w, const forecast *f);
/* Puts the plan's true memory in the place of the estimate. */
void take_peak_from_plan(const workload *w, const ps_plan *plan, forecast *f);

#endif
