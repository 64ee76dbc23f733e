/* Simulated annealing in which a change costs constant time to judge.
 *
 * A sweep replays the order in time. At any moment it knows exactly when each job so far has ended, and, from
 * the sweep before, the longest path from each job still to come to the finish. So it can rearrange a rank's
 * next few jobs, if their inputs are known, and read off the longest path through them. The problem is the
 * same with time reversed, so sweeps alternate in direction, and each finds the paths that the next needs.
 *
 * Pipelines have many longest paths at once, and shortening one alone gains nothing. So at first the later of
 * two times is rounded upwards where they are close, which makes nearly longest paths count too. */
#include "passes/search/agenda.h"
#include "passes/search/problem.h"

enum { MOST_MOVED = 4 };

/* A step as a sweep in one direction meets it. */
typedef struct directed_step {
  double time, delay_in, delay_out, takes, frees;
  int sends_to; /* a rank, or -1 */
  bool receives;
} directed_step;

typedef struct direction {
  int sign; /* along a rank's list, and along the chain of steps */
  directed_step *steps;
  double *ends; /* per job; INFINITY until the sweep has passed it */
} direction;

typedef struct front {
  search_job *next;
  int left;
  double clock, memory, room, finish; /* `finish` is added to the rank's last end */
} front;

typedef struct annealer {
  const search_problem *p;
  search_order order;
  direction directions[2];
  const direction *now;
  double *ends, *paths; /* `paths` are the other direction's ends: from each job's start to the finish */
  front *fronts;
  agenda agenda;
  uint64_t random;
  double softness, curve, temperature;
} annealer;

static uint64_t next_random(annealer *an) {
  an->random = an->random * 6364136223846793005U + 1442695040888963407U;
  return an->random >> 32;
}

static inline double soft_later(const annealer *an, double a, double b) {
  double closeness = later(an->softness - fabs(a - b), 0);
  return later(a, b) + closeness * closeness * an->curve;
}

static inline int job_index(const annealer *an, search_job j) {
  return j.micro_batch * an->p->step_count + j.step;
}

static inline double end_after(const annealer *an, search_job j, double clock) {
  const directed_step *s = &an->now->steps[j.step];
  return soft_later(an, clock,
                    s->receives ? an->ends[job_index(an, j) - an->now->sign] + s->delay_in : -INFINITY) +
         s->time;
}

static inline double path_of_output(const annealer *an, search_job j) {
  const directed_step *s = &an->now->steps[j.step];
  return s->sends_to >= 0 ? s->delay_out + an->paths[job_index(an, j) + an->now->sign] : -INFINITY;
}

static double path_after(const annealer *an, const front *f, int count) {
  return count < f->left ? an->paths[job_index(an, f->next[count * an->now->sign])] : f->finish;
}

/* The longest path through `jobs` as the rank's next; INFINITY where they do not fit or lack an input. */
static inline double longest_path(const annealer *an, const front *f, const search_job *jobs, int count) {
  double clock = f->clock, memory = f->memory, longest = -INFINITY;
  for (int i = 0; i < count; i++) {
    const directed_step *s = &an->now->steps[jobs[i].step];
    if (memory + s->takes > f->room) return INFINITY;
    memory += s->takes - s->frees;
    clock = end_after(an, jobs[i], clock);
    if (clock == INFINITY) return INFINITY;
    longest = soft_later(an, longest, clock + path_of_output(an, jobs[i]));
  }
  return soft_later(an, longest, clock + path_after(an, f, count));
}

static inline bool may_cross(const annealer *an, search_job one, search_job other) {
  const step *steps = an->p->steps;
  return one.step != other.step &&
         (one.micro_batch != other.micro_batch ||
          (steps[one.step].after != other.step && steps[other.step].after != one.step));
}

static void rearrange(annealer *an, front *f, const search_job *jobs, int count) {
  double path = path_after(an, f, count);
  for (int i = count - 1; i >= 0; i--) {
    f->next[i * an->now->sign] = jobs[i];
    path = soft_later(an, path, path_of_output(an, jobs[i])) + an->now->steps[jobs[i].step].time;
    an->paths[job_index(an, jobs[i])] = path;
  }
}

/* Tries to exchange the rank's next `split` jobs with the few after them. */
static void try_change(annealer *an, front *f) {
  static const struct {
    int count, split;
  } shapes[8] = {{2, 1}, {2, 1}, {2, 1}, {3, 1}, {3, 2}, {4, 1}, {4, 3}, {4, 2}};
  uint64_t random = next_random(an);
  int count = shapes[random % 8].count, split = shapes[random % 8].split;
  if (count > f->left) return;
  search_job old[MOST_MOVED], new[MOST_MOVED];
  for (int i = 0; i < count; i++)
    old[i] = new[i < split ? i + count - split : i - split] = f->next[i * an->now->sign];
  for (int i = 0; i < split; i++)
    for (int k = split; k < count; k++)
      if (!may_cross(an, old[i], old[k])) return;
  double path = longest_path(an, f, new, count);
  if (path == INFINITY) return;
  /* Roughly exponential, with no logarithm, whose last bit could differ between machines. */
  double allowance =
      an->temperature * (__builtin_clz((unsigned)random | 1) + (double)(random >> 3 & 255) / 256);
  if (path > longest_path(an, f, old, count) + allowance) return;
  rearrange(an, f, new, count);
}

static inline void enter_next(annealer *an, int rank) {
  const front *f = &an->fronts[rank];
  agenda_set(&an->agenda, rank, f->left ? end_after(an, *f->next, f->clock) : INFINITY);
}

static inline void pass_next(annealer *an, int rank) {
  front *f = &an->fronts[rank];
  const directed_step *s = &an->now->steps[f->next->step];
  f->clock = an->ends[job_index(an, *f->next)] = end_after(an, *f->next, f->clock);
  f->memory += s->takes - s->frees;
  if (--f->left) f->next += an->now->sign;
  enter_next(an, rank);
  if (s->sends_to >= 0 && an->agenda.times[s->sends_to] == INFINITY) enter_next(an, s->sends_to);
}

static void sweep(annealer *an, bool reversed, bool changes) {
  const search_problem *p = an->p;
  an->now = &an->directions[reversed];
  an->ends = an->now->ends;
  an->paths = an->directions[!reversed].ends;
  for (int i = 0; i < p->job_count; i++) an->ends[i] = INFINITY;
  for (int r = 0; r < p->rank_count; r++) {
    an->fronts[r] = (front){.next = &an->order.jobs[(r + reversed) * p->jobs_per_rank - reversed],
                            .left = p->jobs_per_rank,
                            .clock = reversed ? p->credit[r] : 0,
                            .memory = reversed ? an->fronts[r].memory : 0,
                            .room = p->room[r],
                            .finish = reversed ? 0 : p->credit[r]};
    enter_next(an, r);
  }
  for (int rank; (rank = agenda_next(&an->agenda)) >= 0;) {
    if (changes) try_change(an, &an->fronts[rank]);
    pass_next(an, rank);
  }
  an->order.time = 0;
  for (int r = 0; r < p->rank_count; r++)
    an->order.time = later(an->order.time, an->fronts[r].clock + an->fronts[r].finish);
}

static void set_directions(arena *a, annealer *an) {
  const search_problem *p = an->p;
  for (int d = 0; d < 2; d++)
    an->directions[d] = (direction){d ? -1 : 1, arena_alloc(a, (size_t)p->step_count, sizeof(directed_step)),
                                    arena_alloc(a, (size_t)p->job_count, sizeof(double))};
  for (int i = 0; i < p->step_count; i++) {
    const step *s = &p->steps[i];
    bool sends = i + 1 < p->step_count && s[1].receives;
    double delay = sends ? s[1].delay : 0;
    an->directions[0].steps[i] =
        (directed_step){s->time, s->delay, delay, s->takes, s->frees, sends ? s[1].rank : -1, s->receives};
    an->directions[1].steps[i] =
        (directed_step){s->time, delay, s->delay, s->frees, s->takes, s->receives ? s[-1].rank : -1, sends};
  }
}

/* The last sweeps are exact. */
static void cool(annealer *an, annealing how, int sweep_number) {
  double left = 1 - (double)sweep_number / how.sweeps, soft = later(0, (left - 0.15) / 0.85);
  an->temperature = how.heat * an->p->mean_time * left * left;
  an->softness = how.softness * an->p->mean_time * soft * soft;
  an->curve = an->softness > 0 ? 0.25 / an->softness : 0;
}

void anneal(arena *a, const search_problem *p, annealing how, double goal, search_order *order) {
  a = arena_new(a);
  annealer an = {.p = p,
                 .order = *order,
                 .fronts = arena_alloc(a, (size_t)p->rank_count, sizeof *an.fronts),
                 .agenda = agenda_new(a, p->rank_count),
                 .random = how.seed};
  set_directions(a, &an);
  for (int i = 0; i < how.sweeps && (i == 0 || an.order.time > goal); i++) {
    cool(&an, how, i);
    sweep(&an, i % 2, i > 0);
  }
  an.softness = 0;
  sweep(&an, false, false);
  order->time = an.order.time;
  arena_free(a);
}
