/* Orders for tight memory. There a greedy rank fills up with early forwards and starves the later ones; a
 * repeated block cannot. Blocks are built both in slots of equal time, which pack without gaps, and in the
 * true times. */
#include "passes/search/block.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_TURN_WAITS = 6, MOST_LINK_WAITS = 4, MOST_TRIED = 512 };
enum { IN_SLOTS, IN_TRUE_TIMES, KIND_COUNT };

typedef struct block_search {
  arena *arena;
  const search_problem *problem;
  block blocks[KIND_COUNT];
  block_recipe best_recipes[KIND_COUNT];
  double best_times[KIND_COUNT], enough, work_left;
  search_order trial, *best;
  uint64_t tried[MOST_TRIED], random;
  int tried_count;
} block_search;

static const search_problem *in_slots(arena *a, const search_problem *p) {
  search_problem *slotted = arena_copy(a, p, 1, sizeof *p);
  slotted->steps = arena_copy(a, p->steps, (size_t)p->step_count, sizeof *p->steps);
  slotted->credit = arena_alloc(a, (size_t)p->rank_count, sizeof *p->credit);
  for (int i = 0; i < p->step_count; i++) slotted->steps[i].time = 1, slotted->steps[i].delay = 0;
  slotted->mean_time = 1;
  slotted->period = 3 * p->chunks;
  return slotted;
}

static bool goes_on(const block_search *s, double work_to_keep) {
  return s->work_left >= work_to_keep && s->best->time > s->enough && s->tried_count < MOST_TRIED;
}

static bool build(block_search *s, int kind, const block_recipe *recipe) {
  s->work_left -= s->problem->step_count / 4.0;
  return block_build(&s->blocks[kind], recipe);
}

/* Times the block that was built last. False where it has been tried before. */
static bool try_block(block_search *s, int kind, const block_recipe *recipe) {
  const block *b = &s->blocks[kind];
  uint64_t hash = block_hash(b);
  for (int i = 0; i < s->tried_count; i++)
    if (s->tried[i] == hash) return false;
  s->tried[s->tried_count++] = hash;
  s->work_left -= s->problem->job_count * (kind == IN_SLOTS ? 2 : 1);
  block_repeat(b, &s->trial);
  if (kind == IN_SLOTS) justify(s->arena, b->problem, &s->trial);
  justify(s->arena, s->problem, &s->trial);
  if (s->trial.time <= s->best_times[kind])
    s->best_times[kind] = s->trial.time, s->best_recipes[kind] = *recipe;
  if (s->trial.time < s->best->time) search_order_copy(s->problem, s->best, &s->trial);
  return true;
}

/* Those with equal links in which nothing collides, from the most waits on links and the fewest at turns. */
static void try_regular_blocks(block_search *s, double work_to_keep) {
  for (int waits = MOST_LINK_WAITS; waits >= 0; waits--)
    for (int total = 0; total <= MOST_TURN_WAITS; total++)
      for (int first = 0; first <= total; first++)
        for (int last = 0; first + last <= total && goes_on(s, work_to_keep); last++) {
          block_recipe recipe = {s->blocks[IN_SLOTS].problem->period,
                                 waits * (s->problem->rank_count - 1),
                                 false,
                                 {first, total - first - last, last}};
          if (build(s, IN_SLOTS, &recipe) && s->blocks[IN_SLOTS].as_written) try_block(s, IN_SLOTS, &recipe);
        }
}

static int random_below(block_search *s, int count) {
  return (int)((uint64_t)next_random(&s->random) * count >> 32);
}

/* A longer period leaves longer gaps and holds less, so the best are among the first few that fit. */
static void try_rising_periods(block_search *s, double work_to_keep) {
  enum { ATTEMPTS = 16, PERIODS = 10 };
  const search_problem *p = s->problem;
  double period = p->period;
  for (int fitting = 0; fitting < PERIODS && goes_on(s, work_to_keep); period *= 1.01) {
    bool found = false;
    for (int i = 0; i < ATTEMPTS && !found; i++) {
      block_recipe recipe = {
          period, random_below(s, i * i * p->rank_count / 128 + 1), random_below(s, 2), {0}};
      for (int turn = 0; turn < TURN_COUNT; turn++) recipe.turn_waits[turn] = random_below(s, i / 4 + 1);
      found = build(s, IN_TRUE_TIMES, &recipe) && try_block(s, IN_TRUE_TIMES, &recipe);
    }
    fitting += found || s->best_times[IN_TRUE_TIMES] < INFINITY;
    if (period > 2 * p->rank_count * p->period + chain_time(p, 0, 2 * p->stage_count - 1)) break;
  }
}

static int nudged(block_search *s, int value, int reach) {
  return abs(value + random_below(s, 2 * reach + 1) - reach);
}

static void try_a_neighbour(block_search *s, int kind) {
  block_recipe recipe = s->best_recipes[kind];
  if (kind == IN_TRUE_TIMES)
    recipe.period = later(s->problem->period, recipe.period * (1 + (random_below(s, 81) - 40) / 1e3));
  recipe.link_waits = nudged(s, recipe.link_waits, random_below(s, s->problem->rank_count));
  recipe.from_top = random_below(s, 2);
  for (int turn = 0; turn < TURN_COUNT; turn++)
    recipe.turn_waits[turn] = nudged(s, recipe.turn_waits[turn], random_below(s, 3));
  if (build(s, kind, &recipe)) try_block(s, kind, &recipe);
}

void search_blocks(arena *a, const search_problem *p, double work, double enough, search_order *best) {
  a = arena_new(a);
  block_search s = {.arena = a,
                    .problem = p,
                    .blocks = {block_new(a, in_slots(a, p)), block_new(a, p)},
                    .best_recipes = {{.period = 3 * p->chunks}, {.period = p->period}},
                    .best_times = {INFINITY, INFINITY},
                    .enough = enough,
                    .work_left = work,
                    .trial = search_order_new(a, p),
                    .best = best};
  try_regular_blocks(&s, work / 2);
  try_rising_periods(&s, 0);
  for (int i = 0; i < 8 * MOST_TRIED && goes_on(&s, 0); i++) try_a_neighbour(&s, i % KIND_COUNT);
  arena_free(a);
}
