#include "passes/search/thrift.h"

#include <math.h>

enum { MOST_PROBES = 10 };
static const double PROBE_EFFORT = 0.03;

static double smallest_activation(const search_request *request) {
  double least = INFINITY;
  for (int s = 0; s < request->placed->stage_count; s++)
    if (request->costs[s].forward_memory > 0) least = fmin(least, request->costs[s].forward_memory);
  return least;
}

/* The first limit is just under the peak to beat, since most often even that is too slow. The rest halve, on
 * a scale of logarithms, what lies above the least that any order needs. */
static bool lower_peak(arena *a, search_request probe, double budget, search_result *best) {
  double unit = smallest_activation(&probe), too_low = 0;
  bool lowered = false;
  probe.effort = PROBE_EFFORT;
  probe.enough = budget;
  probe.memory_limit = best->memory - unit / 4;
  for (int i = 0; i < MOST_PROBES && probe.memory_limit > 0 && best->memory - too_low > unit / 2; i++) {
    search_result found = search_schedule(a, &probe);
    if (found.time <= budget && found.memory < best->memory) {
      *best = found;
      lowered = true;
    } else {
      too_low = probe.memory_limit;
    }
    if (!lowered) break;
    double base = found.least_memory - unit;
    too_low = fmax(too_low, base + unit / 2);
    probe.memory_limit = base + sqrt((too_low - base) * (best->memory - base));
  }
  return lowered;
}

search_result spare_memory(arena *a, const search_request *requests, int count, search_result fastest,
                           double budget, int *chosen) {
  search_result best = fastest;
  for (int i = 0; i < count; i++)
    if (lower_peak(a, requests[i], budget, &best)) *chosen = i;
  best.lower_bound = fastest.lower_bound;
  return best;
}
