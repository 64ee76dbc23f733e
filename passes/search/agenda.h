/* Which rank is next: a tournament over one time for each. */
#ifndef PASSES_SEARCH_AGENDA_H
#define PASSES_SEARCH_AGENDA_H

#include <math.h>
#include <string.h>

#include "ir/base/arena.h"

typedef struct agenda {
  double *times; /* per rank; INFINITY for one that has nothing to do yet */
  /* A binary tree whose root is at 1 and whose leaves start at `width`. An entry is a time's bits with a rank
   * in place of the lowest: integers are compared without branching. */
  int64_t *entries;
  int width;
} agenda;

static inline void agenda_set(agenda *g, int rank, double time) {
  int64_t entry;
  memcpy(&entry, &time, sizeof entry);
  entry = ((entry < 0 ? entry ^ INT64_MAX : entry) & -(int64_t)g->width) | rank;
  g->times[rank] = time;
  int64_t *entries = g->entries;
  unsigned node = (unsigned)(g->width + rank);
  for (; node > 1; node /= 2) {
    entries[node] = entry;
    entry = entries[node ^ 1] < entry ? entries[node ^ 1] : entry;
  }
  entries[node] = entry;
}

static inline agenda agenda_new(arena *a, int rank_count) {
  agenda g = {.width = 1};
  while (g.width < rank_count) g.width *= 2;
  g.times = arena_alloc(a, (size_t)g.width, sizeof *g.times);
  g.entries = arena_alloc(a, 2 * (size_t)g.width, sizeof *g.entries);
  for (int rank = 0; rank < g.width; rank++) agenda_set(&g, rank, INFINITY);
  return g;
}

/* -1 when no rank has anything to do. */
static inline int agenda_next(const agenda *g) {
  int rank = (int)(g->entries[1] & (g->width - 1));
  return g->times[rank] < INFINITY ? rank : -1;
}

#endif
