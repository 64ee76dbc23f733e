#include "passes/cluster/candidates.h"

#include <math.h>

#include "ir/base/context.h"
#include "ir/base/limits.h"

/* These bound only the search; --fix goes past them. */
enum { MOST_CHUNKS = 16, MOST_MICRO_BATCH_TOKENS = 1 << 16 };

typedef struct obstacle {
  const char *why;
  cluster_layout layout; /* as far as `key` */
  layout_key key;
  int depth;
} obstacle;

typedef struct lister {
  arena *arena, *scratch;
  const workload *w;
  candidates found;
  const model_loads *loads; /* of the keys before KEY_CHUNKS; NULL until a candidate needs them */
  bool mesh_is_new;
  obstacle obstacle;
} lister;

static const char *chunks_objection(const workload *w, const cluster_layout *l) {
  int64_t stages = (int64_t)l->pp * l->chunks;
  if (stages > w->config->layers + 2) return "there are more stages than layers, embedding and head";
  if (stages > MAX_STAGES || stages * micro_batches_of(w, l) > MAX_STAGE_RUNS)
    return "there are more stages and micro-batches than a plan may have";
  return NULL;
}

static const char *schedule_objection(const workload *w, const cluster_layout *l) {
  const named_schedule *schedule = schedule_of(l);
  if (!schedule->any_chunks && l->chunks != schedule->chunks)
    return schedule->chunks == 1 ? "that schedule has one chunk" : "that schedule has two chunks";
  if (schedule->needs_micro_batch_per_stage && micro_batches_of(w, l) < stage_count_of(l))
    return "that schedule needs a micro-batch for each stage";
  return NULL;
}

/* Why no trainer could run the value of `key`, given those before it; or NULL. */
static const char *objection(const workload *w, const cluster_layout *l, layout_key key) {
  const model_config *c = w->config;
  switch (key) {
    case KEY_TP:
      if (w->gpus % l->tp) return "tp must divide the GPUs";
      return c->heads % l->tp ? "tp must divide the attention heads" : NULL;
    case KEY_PP: return w->gpus / l->tp % l->pp ? "pp times tp must divide the GPUs" : NULL;
    case KEY_DP:
      if (l->dp != w->gpus / l->tp / l->pp) return "pp times tp times dp must be the number of GPUs";
      return w->global_batch % l->dp ? "dp must divide the global batch" : NULL;
    case KEY_EP:
      if (!c->experts) return l->ep > 1 ? "this model has no experts" : NULL;
      return l->dp % l->ep || c->experts % l->ep ? "ep must divide both dp and the experts" : NULL;
    case KEY_MICRO_BATCH_SIZE:
      if (w->global_batch / l->dp % l->micro_batch_size)
        return "dp times micro_batch_size must divide the global batch";
      return micro_batches_of(w, l) > MAX_MICRO_BATCHES ? "a step would have too many micro-batches" : NULL;
    case KEY_SEQUENCE_PARALLEL:
      return l->sequence_parallel && w->sequence % l->tp ? "tp must then divide the sequence" : NULL;
    case KEY_CHUNKS: return chunks_objection(w, l);
    case KEY_SCHEDULE: return schedule_objection(w, l);
    case KEY_CUTS:
      return l->cuts == CUTS_EVEN && c->layers % stage_count_of(l) ? "the stages must divide the layers"
                                                                   : NULL;
    default: return NULL;
  }
}

static bool is_worth_scheduling(const workload *w, const cluster_layout *l) {
  if (l->pp == 1 || (l->chunks == 1 && schedule_of(l)->any_chunks))
    return schedule_of(l) == (l->chunks == 1 ? &schedule_1f1b : &schedule_interleaved);
  for (const char *const *name = w->trainer->schedules; *name; name++)
    if (strcmp(*name, schedule_of(l)->name) == 0) return true;
  return false;
}

/* Keys fixed this far describe a run, and Megatron-LM cuts evenly unless it is told otherwise. */
static bool keeps_even_cuts(const workload *w, const cluster_layout *l) {
  const cluster_layout *f = &w->fixed;
  return w->trainer == &trainer_megatron && w->config->layers % stage_count_of(l) == 0 && f->pp != OPEN &&
         f->chunks != OPEN && f->micro_batch_size != OPEN && f->recompute != OPEN;
}

/* Leaves out the values of an open key that repeat another, or cannot win. */
static bool is_worth_trying(const workload *w, const cluster_layout *l, layout_key key) {
  switch (key) {
    case KEY_TP: return w->config->key_heads % l->tp == 0 || w->fixed.pp != OPEN;
    case KEY_RECOMPUTE:
      return l->recompute != RECOMPUTE_SELECTIVE || w->trainer != &trainer_megatron ||
             w->fixed.attention == ATTENTION_PLAIN;
    case KEY_SEQUENCE_PARALLEL: return !l->sequence_parallel || l->tp > 1;
    case KEY_ZERO: return l->zero == 0 || (l->zero == w->trainer->sharded_zero && l->dp > 1);
    case KEY_CHUNKS:
      return l->chunks == 1 || l->pp > 1 || l->recompute == RECOMPUTE_FULL || w->fixed.schedule != OPEN;
    case KEY_SCHEDULE: return is_worth_scheduling(w, l);
    case KEY_CUTS: return (l->cuts == CUTS_EVEN) == (stage_count_of(l) == 1 || keeps_even_cuts(w, l));
    default: return true;
  }
}

typedef struct range {
  int first, last;
} range;

static range only(int value) { return (range){value, value}; }

static range values_of(const workload *w, const cluster_layout *l, layout_key key) {
  const cluster_layout *fixed = &w->fixed;
  int schedules = 0;
  while (named_schedules[schedules]) schedules++;
  if (fixed->values[key] != OPEN) return only(fixed->values[key]);
  switch (key) {
    case KEY_TP:
      if (fixed->pp != OPEN && fixed->dp != OPEN) return only(1 + (w->gpus - 1) / fixed->pp / fixed->dp);
      return (range){1, (int)fmin(w->gpus, w->hardware->gpus_per_node)};
    case KEY_PP: return (range){1, min_int(w->gpus / l->tp, w->config->layers)};
    case KEY_DP: return only(w->gpus / l->tp / l->pp);
    case KEY_EP: return (range){1, w->config->experts ? l->dp : 1};
    case KEY_MICRO_BATCH_SIZE:
      return (range){1, min_int(w->global_batch / l->dp, 1 + (MOST_MICRO_BATCH_TOKENS - 1) / w->sequence)};
    case KEY_RECOMPUTE: return (range){RECOMPUTE_NONE, RECOMPUTE_FULL};
    case KEY_ATTENTION: return only(ATTENTION_FLASH);
    case KEY_ZERO: return (range){0, w->trainer->sharded_zero};
    case KEY_CHUNKS: return (range){1, MOST_CHUNKS};
    case KEY_SCHEDULE: return (range){0, schedules - 1};
    default: return (range){0, 1};
  }
}

static void add_candidate(lister *t, const cluster_layout *l) {
  candidates *found = &t->found;
  if (!t->loads) {
    model_loads loads = t->w->trainer->find_loads(t->scratch, t->w, l);
    t->loads = arena_copy(t->arena, &loads, 1, sizeof loads);
  }
  found->mesh_count += t->mesh_is_new;
  t->mesh_is_new = false;
  found->items = arena_grow(t->arena, found->items, (size_t)found->count, sizeof *found->items);
  found->items[found->count] = (candidate){*l, t->loads, find_outlook(t->scratch, t->w, l, t->loads),
                                           found->mesh_count - 1, found->count};
  found->count++;
  arena_clear(t->scratch);
}

/* The obstacle to report is the one that came furthest, and a trainer's is past those of all trainers. */
static bool is_allowed(lister *t, const cluster_layout *l, layout_key key) {
  const char *common = objection(t->w, l, key),
             *why = common ? common : t->w->trainer->objection(t->w, l, key);
  int depth = 2 * (int)key + (common ? 1 : 2);
  if (why && depth > t->obstacle.depth) t->obstacle = (obstacle){why, *l, key, depth};
  return !why;
}

static void list_from(lister *t, cluster_layout *l, layout_key key) {
  const workload *w = t->w;
  range values = values_of(w, l, key);
  for (int value = values.first; value <= values.last; value++) {
    l->values[key] = value;
    if (w->fixed.values[key] == OPEN && !is_worth_trying(w, l, key)) continue;
    if (!is_allowed(t, l, key)) continue;
    if (key < KEY_CHUNKS) t->loads = NULL;
    t->mesh_is_new |= key <= KEY_EP;
    if (key + 1 < KEY_COUNT)
      list_from(t, l, key + 1);
    else
      add_candidate(t, l);
  }
}

candidates list_candidates(arena *a, const workload *w) {
  lister t = {.arena = a, .scratch = arena_new(a), .w = w};
  list_from(&t, &(cluster_layout){0}, 0);
  if (t.found.count) return t.found;
  writer keys = {.arena = a};
  for (layout_key key = 0; key <= t.obstacle.key; key++)
    write_format(&keys, "%s%s=%s", key ? "," : "", key_name(key), key_value(a, &t.obstacle.layout, key));
  fail(a->context, PS_ERROR_USAGE, "no layout for %s has %d GPUs and a global batch of %d%s; with %s, %s",
       w->trainer->name, w->gpus, w->global_batch,
       w->fixed.values[t.obstacle.key] == OPEN ? "" : " and keeps to --fix", writer_text(&keys),
       t.obstacle.why ? t.obstacle.why : "nothing is left to try");
}
