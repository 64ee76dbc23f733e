/* A ranking, for people and for programs. */
#ifndef PASSES_CLUSTER_REPORT_H
#define PASSES_CLUSTER_REPORT_H

#include "passes/cluster/ranking.h"

void write_ranking_table(arena *a, writer *out, const workload *w, const ranking *r);
void write_ranking_json(arena *a, writer *out, const workload *w, const ranking *r);

#endif
