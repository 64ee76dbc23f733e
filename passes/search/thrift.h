/* With no memory limit, the fastest order may hold every micro-batch at once for a gain of next to nothing.
 */
#ifndef PASSES_SEARCH_THRIFT_H
#define PASSES_SEARCH_THRIFT_H

#include "passes/search/search.h"

/* The longest time that is within 0.5% of `best`, rounding included. */
static inline double time_to_spare_memory(double best) { return 1.00499 * best; }

/* The order with the least memory found that takes at most `budget`, or else `fastest`, which came from
 * requests[*chosen]. */
search_result spare_memory(arena *a, const search_request *requests, int count, search_result fastest,
                           double budget, int *chosen);

#endif
