#include "runtime/restore/rounds.h"

typedef struct vertex {
  bool *conflicts; /* with each group */
  bool *taken;     /* each round: whether a neighbour has it */
  int saturation;  /* how many rounds are taken */
  int degree;      /* neighbours that have no round yet */
} vertex;

static vertex *build_graph(arena *a, const ps_rank_list *groups, int count, int rank_count) {
  vertex *vertices = arena_alloc(a, (size_t)count, sizeof *vertices);
  int *marked_by = arena_ints(a, (size_t)rank_count, -1);
  for (int g = 0; g < count; g++) {
    vertex *v = &vertices[g];
    v->conflicts = arena_alloc(a, (size_t)count, sizeof *v->conflicts);
    v->taken = arena_alloc(a, (size_t)count, sizeof *v->taken);
    for (int i = 0; i < groups[g].count; i++) marked_by[groups[g].ranks[i]] = g;
    for (int other = 0; other < count; other++) {
      for (int i = 0; other != g && i < groups[other].count; i++)
        v->conflicts[other] |= marked_by[groups[other].ranks[i]] == g;
      v->degree += v->conflicts[other];
    }
  }
  return vertices;
}

static bool is_more_urgent(const vertex *a, const vertex *b) {
  return a->saturation != b->saturation ? a->saturation > b->saturation : a->degree > b->degree;
}

const int *assign_rounds(arena *a, const ps_rank_list *groups, int count, int rank_count) {
  vertex *vertices = build_graph(a, groups, count, rank_count);
  int *rounds = arena_ints(a, (size_t)count, -1);
  for (int done = 0; done < count; done++) {
    int next = -1, round = 0;
    for (int g = 0; g < count; g++)
      if (rounds[g] < 0 && (next < 0 || is_more_urgent(&vertices[g], &vertices[next]))) next = g;
    while (vertices[next].taken[round]) round++;
    rounds[next] = round;
    for (int g = 0; g < count; g++) {
      if (!vertices[next].conflicts[g]) continue;
      vertices[g].saturation += !vertices[g].taken[round];
      vertices[g].taken[round] = true;
      vertices[g].degree--;
    }
  }
  return rounds;
}
