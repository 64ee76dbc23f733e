/* Dynamic programming over cut points, inside a bisection on the slowest stage's time.
 *
 * A stage from point i to point j takes leaving(j) - entering(i), where `leaving` is the work before a point
 * plus its message, and `entering` the work before it less its message. So for a given bound, j can end stage
 * s just when the largest `entering` among the points that can end stage s - 1, and are near enough for the
 * memory budget, is large enough: a sliding maximum. Only points with the right amount of work on both sides
 * are tried, which is few once the bound is tight. */
#include <math.h>

#include "passes/planner/layers.h"
#include "passes/planner/partition.h"

/* Past this many stages times points, neighbouring points are thinned to the one with the least to send. */
enum { MOST_STATES = 1 << 25 };

/* Sums over the ops before a place where a cut may fall. */
typedef struct point {
  double time, forward, fixed, saved;
  double message;
  int op;
} point;

typedef struct problem {
  point *points; /* the first is the program's start, and the last its end */
  int last, stage_count;
  const stage_terms *terms;
  int *low, *high; /* for each cut, the points that were tried */
  char **reached;  /* [cut][point]: whether the stages before the cut can end there */
  int *window;
} problem;

static double work(const problem *p, int s, int i) {
  return p->points[i].time + (p->terms[s].recomputes ? p->points[i].forward : 0);
}

static double entering(const problem *p, int s, int i) { return work(p, s, i) - p->points[i].message; }
static double leaving(const problem *p, int s, int j) { return work(p, s, j) + p->points[j].message; }

static bool fits(const problem *p, int s, int i, int j) {
  const point *from = &p->points[i], *to = &p->points[j];
  const stage_terms *terms = &p->terms[s];
  double in_flight = terms->recomputes ? 1 : terms->in_flight;
  return !terms->budget || to->fixed - from->fixed + in_flight * (to->saved - from->saved) <= terms->budget;
}

/* Before each op; or only before those that `allowed` marks. */
static void list_points(arena *a, problem *p, const op_loads *loads, int micro_batches, const bool *allowed) {
  const module *m = loads->m;
  int places = 0, seen = 0;
  for (int i = 0; i < m->op_count; i++) places += !allowed || allowed[i];
  int group = (int)((int64_t)places * p->stage_count / MOST_STATES) + 1;
  point sum = {0};
  p->points = arena_resize(a, NULL, 0, ((size_t)(places / group) + 3) * sizeof sum);
  p->points[0] = sum;
  for (int i = 0; i < m->op_count; i++) {
    sum.op = i;
    sum.message = cut_time(loads, i);
    if (!(m->ops[i].traits & TRAIT_MADE_AT_USE) && (!allowed || allowed[i] || !seen) && seen++) {
      if ((seen - 2) % group == 0)
        p->points[++p->last] = sum;
      else if (sum.message < p->points[p->last].message)
        p->points[p->last] = sum;
    }
    const op_costs *t = &loads->times[i];
    sum.time += t->forward + t->backward_b + t->backward_w + t->opt / micro_batches;
    sum.forward += t->forward;
    sum.fixed += loads->memory ? loads->memory[i].fixed : 0;
    sum.saved += loads->memory ? loads->memory[i].saved : 0;
  }
  sum.op = m->op_count;
  sum.message = 0;
  p->points[++p->last] = sum;
}

/* The first point with at least this much work before it; or one past the last. */
static int first_with(const problem *p, double time) {
  int low = 0, high = p->last + 1;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (p->points[middle].time < time)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool reach_cut(problem *p, int s, double bound) {
  double slack = bound * (1 + 1e-9), total = p->points[p->last].time;
  int after = p->stage_count - s - 1, head = 0, tail = 0, next = p->low[s];
  int low = after ? first_with(p, total - after * slack) : p->last,
      high = first_with(p, (s + 1) * slack + 1e-9) - 1;
  p->low[s + 1] = low = low > s ? low : s + 1;
  p->high[s + 1] = high = high < p->last - after ? high : p->last - after;
  bool any = false;
  for (int j = low; j <= high; j++) {
    for (; next < j && next <= p->high[s]; next++) {
      if (!p->reached[s][next]) continue;
      while (tail > head && entering(p, s, p->window[tail - 1]) <= entering(p, s, next)) tail--;
      p->window[tail++] = next;
    }
    while (head < tail && !fits(p, s, p->window[head], j)) head++;
    p->reached[s + 1][j] = head < tail && leaving(p, s, j) - entering(p, s, p->window[head]) <= bound;
    any |= p->reached[s + 1][j];
  }
  return any;
}

static bool is_feasible(problem *p, double bound) {
  for (int s = 0; s < p->stage_count; s++)
    if (!reach_cut(p, s, bound)) return false;
  return true;
}

/* Of the points that keep the bound, the one that leaves the stages before it most even, and sends least. */
static int best_start(const problem *p, int s, int j, double bound) {
  int best = -1;
  double least = INFINITY, even = p->points[j].time * s / (s + 1);
  for (int i = p->low[s]; i < j && i <= p->high[s]; i++) {
    if (!p->reached[s][i] || !fits(p, s, i, j) || leaving(p, s, j) - entering(p, s, i) > bound) continue;
    double penalty = fabs(p->points[i].time - even) + p->points[i].message;
    if (penalty < least) least = penalty, best = i;
  }
  return best;
}

/* Below 0 where there is none. */
static double least_bound(problem *p) {
  const point *end = &p->points[p->last];
  double ceiling = 0, low = end->time / p->stage_count * (1 - 1e-9), high = 0;
  for (int i = 0; i <= p->last; i++)
    ceiling = fmax(ceiling, 2 * (end->time + end->forward + p->points[i].message) + 1);
  double step = low * 1e-4 + 1e-6;
  while (!is_feasible(p, high = fmin(ceiling, low + step))) {
    if (high == ceiling) return -1;
    low = high;
    step *= 4;
  }
  while (high - low > 1e-12 * high + 1e-12) {
    double middle = (low + high) / 2;
    *(is_feasible(p, middle) ? &high : &low) = middle;
  }
  return high;
}

typedef struct solution {
  int *cuts;    /* NULL where there are none */
  double bound; /* the slowest stage's time */
  bool fills_all_stages;
} solution;

static solution solve(arena *a, const op_loads *loads, problem p, int micro_batches, const bool *allowed) {
  arena *scratch = arena_new(a);
  int stage_count = p.stage_count;
  list_points(scratch, &p, loads, micro_batches, allowed);
  if (p.stage_count > p.last) p.stage_count = p.last;
  size_t rows = (size_t)p.stage_count + 1, points = (size_t)p.last + 1;
  p.low = arena_ints(scratch, rows, 0);
  p.high = arena_ints(scratch, rows, 0);
  p.window = arena_ints(scratch, points, 0);
  p.reached = arena_alloc(scratch, rows, sizeof *p.reached);
  for (size_t s = 0; s < rows; s++) p.reached[s] = arena_resize(scratch, NULL, 0, points);
  p.reached[0][0] = true;
  double bound = least_bound(&p);
  int *cuts = bound < 0 ? NULL : arena_ints(a, (size_t)stage_count + 1, loads->m->op_count);
  if (cuts) is_feasible(&p, bound);
  for (int s = p.stage_count - 1, j = p.last; cuts && s >= 0; s--) {
    j = best_start(&p, s, j, bound);
    cuts[s] = p.points[j].op;
  }
  arena_free(scratch);
  return (solution){cuts, bound, p.stage_count == stage_count};
}

int *choose_cuts(arena *a, const op_loads *loads, const stage_terms *terms, int stage_count,
                 int micro_batches) {
  problem p = {.stage_count = stage_count, .terms = terms};
  solution anywhere = solve(a, loads, p, micro_batches, NULL), between = {0};
  arena *scratch = arena_new(a);
  const bool *starts = anywhere.cuts ? find_layer_starts(scratch, loads->m) : NULL;
  if (starts) between = solve(a, loads, p, micro_batches, starts);
  arena_free(scratch);
  bool is_as_good =
      between.cuts && between.fills_all_stages && between.bound <= GAIN_INSIDE_A_LAYER * anywhere.bound;
  return is_as_good ? between.cuts : anywhere.cuts;
}
