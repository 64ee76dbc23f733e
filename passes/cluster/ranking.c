/* Candidates are simulated in the order of their lower bounds, for as long as one could still make the list.
 */
#include "passes/cluster/ranking.h"

#include <math.h>
#include <stdlib.h>

#include "passes/cluster/candidates.h"
#include "passes/cluster/own_plans.h"
#include "passes/planner/layers.h"

enum { MOST_TOO_LARGE = 3 };
/* How far an estimate may be above the memory, for a layout that could fit all the same. */
static const double DOUBT = 1.03;

typedef struct shortlist {
  forecast *items;
  int *meshes;
  int count, most, most_of_a_mesh;
  bool by_memory;
} shortlist;

static shortlist new_shortlist(arena *a, const candidates *all, int most, bool by_memory) {
  return (shortlist){.items = arena_alloc(a, (size_t)most, sizeof(forecast)),
                     .meshes = arena_ints(a, (size_t)most, 0),
                     .most = most,
                     .most_of_a_mesh = (most + all->mesh_count - 1) / all->mesh_count,
                     .by_memory = by_memory};
}

static double score(const shortlist *list, const forecast *f) { return list->by_memory ? f->peak : f->step; }

/* The entry that a newcomer of this mesh would have to beat; `count` where there is room. */
static int rival_of(const shortlist *list, int mesh) {
  int kin = 0, worst = -1;
  for (int i = 0; i < list->count; i++) kin += list->meshes[i] == mesh;
  if (kin < list->most_of_a_mesh && list->count < list->most) return list->count;
  for (int i = 0; i < list->count; i++)
    if ((kin < list->most_of_a_mesh || list->meshes[i] == mesh) &&
        (worst < 0 || score(list, &list->items[i]) >= score(list, &list->items[worst])))
      worst = i;
  return worst;
}

static double score_to_beat(const shortlist *list, int mesh) {
  int rival = rival_of(list, mesh);
  return rival == list->count ? INFINITY : score(list, &list->items[rival]);
}

static void offer(shortlist *list, const forecast *f, int mesh) {
  if (score(list, f) >= score_to_beat(list, mesh)) return;
  int place = rival_of(list, mesh);
  list->count += place == list->count;
  list->items[place] = *f;
  list->meshes[place] = mesh;
}

static int compare(double x, double y) { return (x > y) - (x < y); }

static int by_bound(const void *left, const void *right) {
  const candidate *x = left, *y = right;
  int order = compare(x->outlook.least_step, y->outlook.least_step);
  return order ? order : x->number - y->number;
}

static int by_usual_memory(const void *left, const void *right) {
  const candidate *x = left, *y = right;
  int order = compare(x->outlook.usual_memory, y->outlook.usual_memory);
  return order ? order : x->number - y->number;
}

static int by_step(const void *left, const void *right) {
  const forecast *x = left, *y = right;
  int order = x->step != y->step ? compare(x->step, y->step) : compare(x->peak, y->peak);
  return order ? order : memcmp(&x->layout, &y->layout, sizeof x->layout);
}

static void append(ranking *r, shortlist *list) {
  qsort(list->items, (size_t)list->count, sizeof *list->items, by_step);
  for (int i = 0; i < list->count; i++) r->items[r->count++] = list->items[i];
}

/* Gives the forecast its plan's memory and step time. */
static void compile_quietly(arena *a, const workload *w, forecast *f) {
  trap *call = a->context->trap;
  quietness was_quiet = trap_report_only_errors(call);
  arena *scratch = arena_new(a);
  const ps_plan *plan = compile_forecast(scratch, w, f);
  f->planned_step = plan->predicted.step_microseconds;
  take_peak_from_plan(w, plan, f);
  arena_free(scratch);
  call->quiet = was_quiet;
}

/* What we offer for our own runtime has been compiled and proved, and has its plan's memory. */
static forecast examine(arena *a, const workload *w, const candidate *c, double step_to_beat) {
  forecast f = find_forecast(a, w, &c->layout, c->loads);
  if (w->trainer == &trainer_pipesplit && f.step < step_to_beat &&
      f.peak <= DOUBT * hardware_memory(w->hardware))
    compile_quietly(a, w, &f);
  return f;
}

/* The compiler's own cuts may fall inside a layer. What they gain was idle time, or a wait for the slowest
 * rank's gradients. */
static void try_free_cuts(arena *a, const workload *w, forecast *f) {
  if (w->trainer != &trainer_pipesplit || f->layout.pp == 1 || w->fixed.cuts == CUTS_EVEN) return;
  forecast inside = *f;
  inside.layers = NULL;
  compile_quietly(a, w, &inside);
  if (!inside.fits || inside.planned_step * GAIN_INSIDE_A_LAYER >= fmin(f->step, f->planned_step)) return;
  double gain = f->step * (1 - inside.planned_step / f->planned_step);
  for (time_use use = TIME_IDLE; use <= TIME_REPLICAS; use++) {
    double part = fmin(gain, inside.times[use]);
    inside.times[use] -= part;
    inside.step -= part;
    gain -= part;
  }
  *f = inside;
}

ranking rank_layouts(arena *a, const workload *w, int most) {
  candidates all = list_candidates(a, w);
  shortlist fitting = new_shortlist(a, &all, most, false),
            large = new_shortlist(a, &all, MOST_TOO_LARGE, true);
  forecast **known = arena_alloc(a, (size_t)all.count, sizeof *known);
  double fastest = INFINITY;
  qsort(all.items, (size_t)all.count, sizeof *all.items, by_bound);
  for (const candidate *c = all.items; c < all.items + all.count; c++) {
    bool is_hopeless = c->outlook.usual_memory > DOUBT * hardware_memory(w->hardware);
    if ((is_hopeless && all.count > most) || c->outlook.least_step >= score_to_beat(&fitting, c->mesh))
      continue;
    forecast f = examine(a, w, c, score_to_beat(&fitting, c->mesh));
    known[c->number] = arena_copy(a, &f, 1, sizeof f);
    if (!f.fits) continue;
    offer(&fitting, &f, c->mesh);
    fastest = fmin(fastest, f.step);
  }
  /* Of those that would have won, the ones that come nearest to fitting. */
  qsort(all.items, (size_t)all.count, sizeof *all.items, by_usual_memory);
  for (const candidate *c = all.items; c < all.items + all.count; c++) {
    if (c->outlook.least_step >= fastest || c->outlook.usual_memory >= score_to_beat(&large, c->mesh))
      continue;
    forecast f = known[c->number] ? *known[c->number] : examine(a, w, c, fastest);
    if (!f.fits && f.step < fastest) offer(&large, &f, c->mesh);
    if (f.fits && f.step < fastest) offer(&fitting, &f, c->mesh);
  }
  for (int i = 0; i < fitting.count; i++) try_free_cuts(a, w, &fitting.items[i]);
  ranking r = {.items = arena_alloc(a, (size_t)most + MOST_TOO_LARGE, sizeof *r.items),
               .fitting = fitting.count,
               .considered = all.count};
  append(&r, &fitting);
  append(&r, &large);
  return r;
}
