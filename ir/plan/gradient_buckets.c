#include "ir/plan/gradient_buckets.h"

#include <stdlib.h>

#include "ir/base/name_map.h"
#include "ir/dialect.h"
#include "ir/mesh_ops.h"

typedef struct ready_sum {
  int job, after_op, number, program;
  const op *sum;
} ready_sum;

typedef struct ready_sums {
  ready_sum *items;
  int count;
  name_map by_state;
} ready_sums;

/* One that nothing else touches stays where it is listed. */
static void list_sums(arena *a, ready_sums *all, const module *m, int program, int job_index) {
  for (int i = 0; i < m->op_count; i++) {
    if (m->ops[i].kind != OP_SUM_REPLICAS) continue;
    name_map_add(&all->by_state, persistent_name(m, op_args(m, &m->ops[i])[0]), all->count);
    all->items = arena_grow(a, all->items, (size_t)all->count, sizeof *all->items);
    all->items[all->count] = (ready_sum){job_index, i, all->count, program, &m->ops[i]};
    all->count++;
  }
}

static void note_uses(ready_sums *all, const module *m, int job_index) {
  for (int i = 0; i < m->op_count; i++)
    for (int k = 0; k < m->ops[i].arg_count; k++) {
      const char *name = persistent_name(m, op_args(m, &m->ops[i])[k]);
      int number = name ? name_map_get(&all->by_state, name) : -1;
      if (number < 0) continue;
      all->items[number].job = job_index;
      all->items[number].after_op = i;
    }
}

static int by_readiness(const void *left, const void *right) {
  const ready_sum *l = left, *r = right;
  return l->job != r->job             ? l->job - r->job
         : l->after_op != r->after_op ? l->after_op - r->after_op
                                      : l->number - r->number;
}

static ready_sums find_ready_sums(arena *a, const ps_plan *plan, const rank_plan *rank) {
  ready_sums all = {.by_state.arena = a};
  int *last_job = arena_ints(a, (size_t)rank->program_count, -1);
  for (int j = 0; j < rank->jobs.count; j++) {
    int p = plan_program_index(plan, rank->jobs.items[j]);
    last_job[p] = j;
    if (rank->programs[p].type == JOB_REDUCE_GRAD) list_sums(a, &all, rank->programs[p].body, p, j);
  }
  for (int j = 0; all.count && j < rank->jobs.count; j++) {
    int p = plan_program_index(plan, rank->jobs.items[j]);
    if (last_job[p] == j && rank->programs[p].type < JOB_REDUCE_GRAD)
      note_uses(&all, rank->programs[p].body, j);
  }
  if (all.count) qsort(all.items, (size_t)all.count, sizeof *all.items, by_readiness);
  return all;
}

/* The bucket that one reduce_grad job's sums along one axis are going into. */
typedef struct filling {
  gradient_bucket bucket;
  int64_t bytes, all_bytes;
  int sums_left;
} filling;

static filling *filling_for(filling *fillings, const ready_sum *s) {
  return &fillings[s->program * GRID_AXES + (int)op_line(s->sum).axis];
}

gradient_buckets find_gradient_buckets(arena *a, const ps_plan *plan, const rank_plan *rank) {
  gradient_buckets buckets = {0};
  if (plan->layout.dp == 1 || !rank->program_count) return buckets;
  arena *scratch = arena_new(a);
  ready_sums all = find_ready_sums(scratch, plan, rank);
  filling *fillings = arena_alloc(scratch, (size_t)rank->program_count * GRID_AXES, sizeof *fillings);
  for (int i = 0; i < all.count; i++) {
    const ready_sum *s = &all.items[i];
    filling_for(fillings, s)->all_bytes += type_bytes(arg_type(rank->programs[s->program].body, s->sum, 0));
    filling_for(fillings, s)->sums_left++;
  }
  for (int i = 0; i < all.count; i++) {
    const ready_sum *s = &all.items[i];
    filling *f = filling_for(fillings, s);
    const module *m = rank->programs[s->program].body;
    const op **sums = arena_grow(a, f->bucket.sums, (size_t)f->bucket.count, sizeof *sums);
    sums[f->bucket.count] = s->sum;
    f->bucket = (gradient_bucket){s->job, s->after_op, m, sums, f->bucket.count + 1};
    f->bytes += type_bytes(arg_type(m, s->sum, 0));
    if (--f->sums_left && f->bytes < f->all_bytes / BUCKETS_A_STAGE && f->bytes < BUCKET_BYTES &&
        f->bucket.count < BUCKET_SUMS)
      continue;
    buckets.items = arena_grow(a, buckets.items, (size_t)buckets.count, sizeof *buckets.items);
    buckets.items[buckets.count++] = f->bucket;
    f->bucket = (gradient_bucket){0};
    f->bytes = 0;
  }
  arena_free(scratch);
  return buckets;
}
