#include "passes/cluster/forecast.h"

#include <math.h>

#include "passes/timing/simulate.h"

/* Moving layers is tried on a layout that needs at most this many times a GPU's memory. */
static const double WORTH_RELIEVING = 1.15;

typedef struct arrangement {
  arena *scratch;
  const workload *w;
  const cluster_layout *l;
  const model_loads *loads;
  pipeline *p;
  int *layers;
} arrangement;

static double work_of(const part_load *part) { return part->forward + part->backward_b + part->backward_w; }
static double state_of(const part_load *part) { return part->weights + part->gradients + part->optimizer; }

static bool splits_backward(const cluster_layout *l) {
  const named_schedule *s = schedule_of(l);
  return s != &schedule_1f1b && s != &schedule_interleaved && s != &schedule_fthenb &&
         s != &schedule_eager1f1b && s != &schedule_looped_bfs;
}

static part_load stage_load(const arrangement *r, int stage) {
  const model_loads *loads = r->loads;
  int last = r->p->stage_count - 1;
  bool ends_apart = r->p->stage_rank[0] != r->p->stage_rank[last];
  part_load sum = {0};
  add_part(&sum, &loads->layer, r->layers[stage]);
  add_part(&sum, &loads->embedding, stage == 0);
  add_part(&sum, &loads->head, stage == last);
  add_part(&sum, &loads->tie, ends_apart && (stage == 0 || stage == last));
  add_part(&sum, &loads->tied_copy, ends_apart && stage == last);
  if (r->l->pp > 1) sum.forward += loads->job, sum.backward_b += loads->job;
  if (loads->frees_by_job && splits_backward(r->l)) sum.working += sum.held;
  if (loads->recomputes_stages) {
    sum.working += sum.saved;
    if (!splits_backward(r->l)) sum.held = loads->message;
    sum.saved = loads->message;
  }
  return sum;
}

/* Each layer goes where its stage and its rank have least to do. Later stages win ties, since they hold
 * fewer micro-batches. Only the two ends may have none. */
static void balance_layers(const arrangement *r) {
  int stages = r->p->stage_count, left = r->w->config->layers;
  const int *rank_of = r->p->stage_rank;
  double *stage_work = arena_alloc(r->scratch, (size_t)stages, sizeof(double));
  double *rank_work = arena_alloc(r->scratch, (size_t)r->l->pp, sizeof(double));
  for (int s = 0; s < stages; s++) {
    left -= r->layers[s] = s > 0 && s < stages - 1;
    part_load load = stage_load(r, s);
    rank_work[rank_of[s]] += stage_work[s] = work_of(&load);
  }
  for (double layer = work_of(&r->loads->layer); left > 0; left--) {
    int best = 0;
    for (int s = 1; s < stages; s++)
      if (stage_work[s] + rank_work[rank_of[s]] <= (stage_work[best] + rank_work[rank_of[best]]) * (1 + 1e-9))
        best = s;
    r->layers[best]++;
    stage_work[best] += layer;
    rank_work[rank_of[best]] += layer;
  }
}

static arrangement arrange(arena *scratch, const workload *w, const cluster_layout *l,
                           const model_loads *loads) {
  int stages = stage_count_of(l);
  pipeline *p = pipeline_new(scratch, l->pp, l->chunks, micro_batches_of(w, l), schedule_of(l)->placement);
  arrangement r = {scratch, w, l, loads, p, arena_ints(scratch, (size_t)stages, w->config->layers / stages)};
  if (l->cuts == CUTS_BALANCED) balance_layers(&r);
  return r;
}

/* A rank cannot start before the first micro-batch has come. Where backward is one job, its last gradient
 * must then go all the way back. */
outlook find_outlook(arena *scratch, const workload *w, const cluster_layout *l, const model_loads *loads) {
  arrangement r = arrange(scratch, w, l, loads);
  bool is_whole = !splits_backward(l);
  part_load *ranks = arena_alloc(scratch, (size_t)l->pp, sizeof *ranks);
  for (int s = 0; s < r.p->stage_count; s++) {
    part_load load = stage_load(&r, s);
    add_part(&ranks[r.p->stage_rank[s]], &load, 1);
  }
  double waiting = 0, busiest = 0, tail = 0, memory = 0;
  for (int rank = 0; rank < l->pp; rank++) {
    const part_load *all = &ranks[rank], first = stage_load(&r, rank);
    busiest = fmax(busiest, waiting + r.p->micro_batches * work_of(all) +
                                (rank || !is_whole ? 0 : fmax(0, first.reduce_grad - work_of(&first))));
    waiting += loads->transfer + (is_whole ? work_of(&first) + loads->transfer : first.forward);
    if (loads->clips || (is_whole && !rank)) tail = fmax(tail, all->opt + all->gather);
    memory += state_of(all) + all->working + all->saved * min_int(r.p->micro_batches, l->pp - rank);
  }
  return (outlook){busiest + tail + loads->step, memory / l->pp + w->hardware->reserve_gib * 0x1p30};
}

static void add_times(forecast *f, const arrangement *r, const timeline *t, const part_load *ranks) {
  double computed = 0, reduced = 0, gather = 0, opt = 0, share = (double)r->p->micro_batches / r->l->pp;
  for (int rank = 0; rank < r->l->pp; rank++) {
    const part_load *load = &ranks[rank];
    int last = r->p->jobs[rank].count - 1;
    while (!job_computes(r->p->jobs[rank].items[last].type)) last--;
    computed = fmax(computed, t->ranks[rank].jobs[last].end);
    double ready = r->loads->clips ? t->predicted.makespan : t->ranks[rank].last_end;
    if (ready + load->gather + load->opt > reduced + gather + opt)
      reduced = ready, gather = load->gather, opt = load->opt;
    f->times[TIME_COMPUTE] += share * (work_of(load) - load->talk - load->again);
    f->times[TIME_RECOMPUTE] += share * load->again;
    f->times[TIME_COLLECTIVES] += share * load->talk;
  }
  computed = fmin(computed, reduced);
  double busy = f->times[TIME_COMPUTE] + f->times[TIME_RECOMPUTE] + f->times[TIME_COLLECTIVES];
  f->times[TIME_IDLE] = fmax(0, computed - busy);
  f->times[TIME_REPLICAS] = fmax(0, reduced - fmax(computed, busy)) + gather;
  f->times[TIME_OPTIMIZER] = opt + r->loads->step;
  for (int use = 0; use < TIME_USE_COUNT; use++) f->step += f->times[use];
}

/* Returns the rank with most room. */
static int add_memory(forecast *f, const arrangement *r, const timeline *t, const part_load *ranks) {
  int emptiest = 0;
  double least = INFINITY;
  for (int rank = 0; rank < r->l->pp; rank++) {
    const part_load *load = &ranks[rank];
    double activations = t->ranks[rank].peak_memory + load->working, sum = 0;
    f->states[rank] = (state_bytes){load->weights, load->gradients, load->optimizer};
    double reserve = r->w->hardware->reserve_gib * 0x1p30 + r->loads->fragmentation * activations;
    double uses[MEMORY_USE_COUNT] = {load->weights, load->gradients, load->optimizer, activations, reserve};
    for (int use = 0; use < MEMORY_USE_COUNT; use++) sum += uses[use] = round(uses[use]);
    if (sum < least) least = sum, emptiest = rank;
    if (sum <= f->peak) continue;
    f->peak = sum;
    f->fullest_rank = rank;
    memcpy(f->memory, uses, sizeof uses);
  }
  f->fits = f->peak <= hardware_memory(r->w->hardware);
  return emptiest;
}

static forecast simulate_layers(arena *a, const arrangement *r, int *emptiest_rank) {
  size_t stages = (size_t)r->p->stage_count;
  forecast f = {.layout = *r->l, .layers = arena_copy(a, r->layers, stages, sizeof(int))};
  f.states = arena_alloc(a, (size_t)r->l->pp, sizeof *f.states);
  arena *scratch = arena_new(r->scratch);
  stage_costs *costs = arena_alloc(scratch, stages, sizeof *costs);
  part_load *ranks = arena_alloc(scratch, (size_t)r->l->pp, sizeof *ranks);
  for (int s = 0; s < r->p->stage_count; s++) {
    part_load load = stage_load(r, s);
    add_part(&ranks[r->p->stage_rank[s]], &load, 1);
    costs[s] = (stage_costs){.forward = load.forward,
                             .backward_b = load.backward_b,
                             .backward_w = load.backward_w,
                             .transfer = r->loads->transfer,
                             .reduce_grad = load.reduce_grad,
                             .forward_memory = load.saved,
                             .backward_b_memory = load.held - load.saved,
                             .backward_w_memory = -load.held};
  }
  const timeline *t = simulate(scratch, r->p, costs);
  add_times(&f, r, t, ranks);
  *emptiest_rank = add_memory(&f, r, t, ranks);
  arena_free(scratch);
  return f;
}

/* The rank's stage with the most layers, if `sign` is 1, or with the fewest. */
static int extreme_stage(const arrangement *r, int rank, int sign) {
  int best = rank;
  for (int s = 0; s < r->p->stage_count; s++)
    if (r->p->stage_rank[s] == rank && sign * r->layers[s] > sign * r->layers[best]) best = s;
  return best;
}

forecast find_forecast(arena *a, const workload *w, const cluster_layout *l, const model_loads *loads) {
  arrangement r = arrange(arena_new(a), w, l, loads);
  schedule_of(l)->list(r.p);
  add_reduce_grad_jobs(r.p);
  add_opt_jobs(r.p);
  int emptiest;
  forecast first = simulate_layers(a, &r, &emptiest), f = first;
  bool may_move = l->cuts == CUTS_BALANCED && f.peak < WORTH_RELIEVING * hardware_memory(w->hardware);
  for (double before = INFINITY; may_move && !f.fits && f.peak < before;) {
    int from = extreme_stage(&r, f.fullest_rank, 1);
    if (r.layers[from] <= 1) break;
    r.layers[from]--;
    r.layers[extreme_stage(&r, emptiest, -1)]++;
    before = f.peak;
    f = simulate_layers(a, &r, &emptiest);
  }
  arena_free(r.scratch);
  return f.fits ? f : first;
}
