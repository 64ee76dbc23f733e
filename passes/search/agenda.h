/* Which rank is next: a tournament over one time for each. */
#ifndef PASSES_SEARCH_AGENDA_H
#define PASSES_SEARCH_AGENDA_H

#include <math.h>

#include "ir/arena.h"

typedef struct agenda {
  double *times; /* per rank; INFINITY for one that has nothing to do yet */
  int *winners;  /* a binary tree whose root is at 1 and whose leaves start at `width` */
  int width;
} agenda;

static inline agenda agenda_new(arena *a, int rank_count) {
  agenda g = {.width = 1};
  while (g.width < rank_count) g.width *= 2;
  g.times = arena_alloc(a, (size_t)g.width, sizeof *g.times);
  g.winners = arena_ints(a, 2 * (size_t)g.width, 0);
  for (int rank = 0; rank < g.width; rank++) {
    g.times[rank] = INFINITY;
    g.winners[g.width + rank] = rank;
  }
  for (int node = g.width - 1; node > 0; node--) g.winners[node] = g.winners[2 * node];
  return g;
}

static inline void agenda_set(agenda *g, int rank, double time) {
  g->times[rank] = time;
  for (int node = g->width + rank; node > 1; node /= 2) {
    int rival = g->winners[node ^ 1];
    double rival_time = g->times[rival];
    rank = rival_time < time ? rival : rank;
    time = rival_time < time ? rival_time : time;
    g->winners[node / 2] = rank;
  }
}

/* -1 when no rank has anything to do. */
static inline int agenda_next(const agenda *g) {
  return g->times[g->winners[1]] < INFINITY ? g->winners[1] : -1;
}

#endif
