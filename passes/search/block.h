/* A building block gives each step of one micro-batch a time, such that the block can be repeated at a fixed
 * period with no two jobs at once on a rank. How long it keeps each activation fixes the memory of the whole
 * order. The idea is from Qi et al., Pipeline Parallelism with Controllable Memory (arXiv:2405.15362). */
#ifndef PASSES_SEARCH_BLOCK_H
#define PASSES_SEARCH_BLOCK_H

#include "passes/search/problem.h"

/* Where the chain of steps does not go on to a neighbouring rank. */
enum { TURN_OF_FORWARDS, TURN_AT_LOSS, TURN_OF_BACKWARDS, TURN_COUNT };

/* Waits cost memory, and buy the slack that hides unequal times and transfers. They count average jobs. In
 * slots of equal time, V-Min has no waits on its links, and V-Half has one on each. */
typedef struct block_recipe {
  double period;
  int link_waits; /* shared out among the links between ranks, and on each between its two directions */
  bool from_top;  /* which end's links get what is left over */
  int turn_waits[TURN_COUNT];
} block_recipe;

typedef struct booking {
  int step, lap;
  double phase; /* it starts at lap * period + phase */
} booking;

typedef struct block {
  const search_problem *problem;
  double period;
  booking *bookings; /* 3 * chunks for each rank, by phase */
  int *counts;       /* per rank: how many so far */
  double *ends;      /* per step of the chain */
  bool as_written;   /* whether no step of the chain had to make way for another */
} block;

block block_new(arena *a, const search_problem *problem);
/* Books each step at the first free time after its wait. False where one finds none, or memory is short. */
bool block_build(block *b, const block_recipe *recipe);
/* Equal for blocks that give the same order. */
uint64_t block_hash(const block *b);
/* The order's `time` is left as it is. */
void block_repeat(const block *b, search_order *order);

#endif
