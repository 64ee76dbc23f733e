/* Simulated annealing in which a change costs constant time to judge.
 *
 * A sweep replays the order in time. At any moment it knows when each job so far has ended, and, from the
 * sweep before, the longest path from each job still to come to the finish. So it can rearrange a rank's next
 * few jobs, if their inputs are known, and read off the longest path through them. The problem is the same
 * with time reversed, so sweeps alternate in direction, and each finds the paths that the next needs.
 *
 * Pipelines have many longest paths at once, and shortening one alone gains nothing. So at first the later of
 * two times is rounded upwards where they are close, which makes nearly longest paths count too. */
#include "passes/search/agenda.h"
#include "passes/search/problem.h"

enum { MOST_MOVED = 4 };

/* A step as a sweep in one direction meets it. */
typedef struct directed_step {
  double time, delay_in, delay_out, takes, frees;
  int input, output; /* the steps on other ranks before and after it; step_count where there is none */
  int sends_to;      /* the output's rank, or its own */
  int needs;         /* forwards in time, the step whose result it needs */
} directed_step;

typedef struct direction {
  int sign; /* along a rank's list */
  directed_step *steps;
  /* A row for each micro-batch: each step's end, INFINITY until the sweep has passed it, and then -INFINITY.
   */
  double *ends;
} direction;

typedef struct front {
  search_job *next;
  int left;
  double clock, memory, room, finish; /* `finish` is added to the rank's last end */
} front;

/* Exchanges a rank's next `split` jobs with the rest of its next `count`. */
typedef struct change {
  int count, split;
} change;

typedef struct annealer {
  const search_problem *p;
  search_order order;
  direction directions[2], now;
  double *paths; /* the other direction's ends: from each job's start to the finish */
  front *fronts;
  agenda agenda;
  int row_length;
  uint64_t random;
  double temperature, softness, curve;
} annealer;

static inline double soft_later(const annealer *an, double a, double b) {
  double distance = fabs(a - b),
         closeness = an->softness - (distance < an->softness ? distance : an->softness);
  return later(a, b) + closeness * closeness * an->curve;
}

static inline double end_after(const annealer *an, search_job j, double clock) {
  const directed_step *s = &an->now.steps[j.step];
  return soft_later(an, clock, an->now.ends[j.micro_batch * an->row_length + s->input] + s->delay_in) +
         s->time;
}

static inline double path_of_output(const annealer *an, search_job j) {
  const directed_step *s = &an->now.steps[j.step];
  return s->delay_out + an->paths[j.micro_batch * an->row_length + s->output];
}

static inline double *path_of(const annealer *an, search_job j) {
  return &an->paths[j.micro_batch * an->row_length + j.step];
}

/* The longest path through `jobs` as the rank's next; INFINITY where one lacks its input. */
static inline double longest_path(const annealer *an, double clock, const search_job *jobs, int count,
                                  double path_after) {
  double longest = -INFINITY;
  for (int i = 0; i < count; i++) {
    clock = end_after(an, jobs[i], clock);
    longest = soft_later(an, longest, clock + path_of_output(an, jobs[i]));
  }
  return soft_later(an, clock + path_after, longest);
}

/* These tests go either way at random, so they are gathered without branching. */
static inline bool is_allowed(const annealer *an, const front *f, const search_job *old,
                              const search_job *new, change c) {
  const directed_step *steps = an->now.steps;
  double memory = f->memory;
  bool allowed = true;
  for (int i = 0; i < c.count; i++) {
    const directed_step *s = &steps[new[i].step];
    allowed &= (memory + s->takes <= f->room) &
               (an->now.ends[new[i].micro_batch * an->row_length + s->input] < INFINITY);
    memory += s->takes - s->frees;
  }
  for (const search_job *one = old; one < old + c.split; one++)
    for (const search_job *other = old + c.split; other < old + c.count; other++) {
      bool linked = (steps[one->step].needs == other->step) | (steps[other->step].needs == one->step);
      allowed &= (one->step != other->step) & !(linked & (one->micro_batch == other->micro_batch));
    }
  return allowed;
}

static void try_change(annealer *an, front *f, change c) {
  search_job old[MOST_MOVED] = {{0}}, new[MOST_MOVED] = {{0}};
  for (int i = 0; i < c.count; i++)
    old[i] = new[i < c.split ? i + c.count - c.split : i - c.split] = f->next[i * an->now.sign];
  if (!is_allowed(an, f, old, new, c)) return;
  double path = c.count < f->left ? *path_of(an, f->next[c.count * an->now.sign]) : f->finish;
  /* Roughly exponential, with no logarithm, whose last bit could differ between machines. */
  uint32_t random = next_random(&an->random);
  double allowance = an->temperature * (__builtin_clz(random | 1) + (random & 255) / 256.0);
  if (longest_path(an, f->clock, new, c.count, path) >
      longest_path(an, f->clock, old, c.count, path) + allowance)
    return;
  for (int i = c.count - 1; i >= 0; i--) {
    f->next[i * an->now.sign] = new[i];
    *path_of(an, new[i]) = path =
        soft_later(an, path, path_of_output(an, new[i])) + an->now.steps[new[i].step].time;
  }
}

static inline void enter_next(annealer *an, int rank) {
  const front *f = &an->fronts[rank];
  agenda_set(&an->agenda, rank, f->left ? end_after(an, *f->next, f->clock) : INFINITY);
}

static inline void pass_next(annealer *an, int rank) {
  front *f = &an->fronts[rank];
  search_job j = *f->next;
  const directed_step *s = &an->now.steps[j.step];
  f->clock = an->now.ends[j.micro_batch * an->row_length + j.step] = end_after(an, j, f->clock);
  f->memory += s->takes - s->frees;
  if (--f->left) f->next += an->now.sign;
  enter_next(an, rank);
  if (an->agenda.times[s->sends_to] == INFINITY) enter_next(an, s->sends_to);
}

static void start_sweep(annealer *an, bool reversed) {
  const search_problem *p = an->p;
  an->now = an->directions[reversed];
  an->paths = an->directions[!reversed].ends;
  for (double *row = an->now.ends; row < an->now.ends + p->micro_batches * an->row_length;
       row += an->row_length) {
    for (int i = 0; i < p->step_count; i++) row[i] = INFINITY;
    row[p->step_count] = -INFINITY;
  }
  for (int r = 0; r < p->rank_count; r++) {
    an->fronts[r] = (front){.next = &an->order.jobs[(r + reversed) * p->jobs_per_rank - reversed],
                            .left = p->jobs_per_rank,
                            .clock = reversed ? p->credit[r] : 0,
                            .memory = reversed ? an->fronts[r].memory : 0,
                            .room = p->room[r],
                            .finish = reversed ? 0 : p->credit[r]};
    enter_next(an, r);
  }
}

/* Jobs are passed in the order of their ends, so a job that could gain by overtaking one has its input known.
 */
static void sweep(annealer *an, bool reversed, bool with_changes) {
  static const change changes[] = {{2, 1}, {2, 1}, {2, 1}, {3, 1}, {3, 2}, {4, 1}, {4, 3}, {4, 2}};
  enum { RUN_LENGTH = 16 }; /* one kind of change at a stretch keeps the loops predictable */
  start_sweep(an, reversed);
  change c = changes[0];
  for (int rank, passed = 0; (rank = agenda_next(&an->agenda)) >= 0; passed++) {
    if (passed % RUN_LENGTH == 0)
      c = changes[(next_random(&an->random) >> 16) % (sizeof changes / sizeof *changes)];
    if (with_changes && c.count <= an->fronts[rank].left) try_change(an, &an->fronts[rank], c);
    pass_next(an, rank);
  }
  an->order.time = 0;
  for (int r = 0; r < an->p->rank_count; r++)
    an->order.time = later(an->order.time, an->fronts[r].clock + an->fronts[r].finish);
}

static void set_directions(arena *a, annealer *an) {
  const search_problem *p = an->p;
  for (int d = 0; d < 2; d++)
    an->directions[d] =
        (direction){d ? -1 : 1, arena_alloc(a, (size_t)p->step_count, sizeof(directed_step)),
                    arena_alloc(a, (size_t)p->micro_batches * an->row_length, sizeof(double))};
  for (int i = 0; i < p->step_count; i++) {
    const step *s = &p->steps[i];
    bool sends = i + 1 < p->step_count && s[1].receives;
    int before = s->receives ? i - 1 : p->step_count, after = sends ? i + 1 : p->step_count;
    double delay = sends ? s[1].delay : 0;
    an->directions[0].steps[i] =
        (directed_step){s->time, s->delay, delay, s->takes, s->frees, before, after, s[sends].rank, s->after};
    an->directions[1].steps[i] = (directed_step){
        s->time, delay, s->delay, s->frees, s->takes, after, before, s[-s->receives].rank, s->after};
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
                 .row_length = p->step_count + 1,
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
