/* Divides each group of kept values into frames, and places a copy of each frame per micro-batch over the job
 * list.
 *
 * A frame for a whole group is cheapest. But where groups of unequal size take turns, as a rank's chunks do,
 * one's hole is a little too small for the next, and stays empty. Smaller frames fill it, and also the part
 * of the scratch that only some jobs use, at times when those do not run. */
#include "passes/memory/address_space.h"
#include "passes/memory/place_memory.h"

#include <stdlib.h>

enum { NO_JOB = -1, MOST_FRAME_COPIES = 1 << 26, MOST_DIVIDED_COPIES = 1 << 19 };

/* A job's sends are awaited before the second next job of its sub-program, so that one transfer can be under
 * way while the next is made; and before opt at the latest, which may change what was sent. */
static int *fix_waits(arena *scratch, ps_plan *plan, const rank_plan *rank) {
  int count = rank->jobs.count, *awaited_before = arena_ints(plan->arena, (size_t)count, count);
  int *next = arena_ints(scratch, (size_t)rank->program_count, count - 1);
  int *second_next = arena_ints(scratch, (size_t)rank->program_count, count - 1);
  for (int i = count - 2; i >= 0; i--) {
    int p = plan_program_index(plan, rank->jobs.items[i]);
    awaited_before[i] = second_next[p];
    second_next[p] = next[p];
    next[p] = i;
  }
  return awaited_before;
}

/* For each job, a list of copies of groups: micro_batch * group_count + group. */
typedef struct events {
  int *first, *next;
} events;

typedef struct placer {
  const rank_plan *rank;
  memory_map *map;
  const kept_groups *kept;
  const int64_t *scratch_of_job;
  events starts, ends;
} placer;

typedef struct framing {
  arena *arena;
  int *first_frames; /* for each group, and then the count */
  int *frame_of;     /* for each kept value */
  int frame_count;
  int64_t *bytes, *offsets; /* as in a memory_map, but from the top of the scratch */
  int64_t peak;
} framing;

static events new_events(arena *a, int jobs, size_t copies) {
  return (events){arena_ints(a, (size_t)jobs, -1), arena_ints(a, copies, -1)};
}

static void add_event(events e, int job_index, int copy) {
  e.next[copy] = e.first[job_index];
  e.first[job_index] = copy;
}

static void find_lifetimes(arena *scratch, const ps_plan *plan, placer *p) {
  const rank_plan *rank = p->rank;
  const frame_user *users = p->kept->users;
  int jobs = rank->jobs.count, groups = p->kept->group_count;
  size_t copies = (size_t)groups * (size_t)p->map->micro_batches;
  if (copies > MOST_FRAME_COPIES)
    fail(scratch->context, PS_ERROR_INPUT,
         "rank %d has %zu buffers between jobs, past the limit of %d; use fewer micro-batches", rank->rank,
         copies, MOST_FRAME_COPIES);
  int *job_of = arena_ints(scratch, (size_t)rank->program_count * (size_t)p->map->micro_batches, NO_JOB);
  for (int i = 0; i < jobs; i++)
    job_of[rank->jobs.items[i].micro_batch * rank->program_count +
           plan_program_index(plan, rank->jobs.items[i])] = i;
  p->starts = new_events(scratch, jobs, copies);
  p->ends = new_events(scratch, jobs, copies);
  for (int copy = 0; copy < (int)copies; copy++) {
    int first = jobs, last = NO_JOB;
    for (int link = p->kept->chains[copy % groups]; link; link = users[link].earlier) {
      int i = job_of[copy / groups * rank->program_count + users[link].program];
      if (i == NO_JOB) continue;
      int until = users[link].sends ? p->map->awaited_before[i] - 1 : i;
      first = i < first ? i : first;
      last = until > last ? until : last;
    }
    if (last == NO_JOB) continue;
    add_event(p->starts, first, copy);
    add_event(p->ends, last, copy);
  }
}

static int by_group_then_size(const void *left, const void *right) {
  const kept_value *x = left, *y = right;
  if (x->group != y->group) return x->group - y->group;
  if (x->bytes != y->bytes) return x->bytes > y->bytes ? -1 : 1;
  return x->slot < y->slot ? -1 : 1;
}

/* Only a frame of one value is larger than `most_bytes`. */
static framing divide(arena *scratch, const kept_groups *kept, int64_t most_bytes) {
  arena *a = arena_new(scratch);
  framing f = {.arena = a,
               .first_frames = arena_ints(a, (size_t)kept->group_count + 1, 0),
               .frame_of = arena_ints(a, (size_t)kept->value_count, 0),
               .bytes = arena_alloc(a, (size_t)kept->value_count, sizeof *f.bytes)};
  for (int i = 0; i < kept->value_count; i++) {
    const kept_value *v = &kept->values[i];
    f.frame_count += !i || v->group != v[-1].group || f.bytes[f.frame_count - 1] + v->bytes > most_bytes;
    f.frame_of[i] = f.frame_count - 1;
    f.bytes[f.frame_count - 1] = add_bytes(a->context, f.bytes[f.frame_count - 1], v->bytes);
    f.first_frames[v->group + 1] = f.frame_count;
  }
  return f;
}

/* `spare` counts down from the top of the scratch, whose offsets here are below 0. */
typedef struct spaces {
  address_space frames, spare;
} spaces;

static int64_t take(spaces *s, int64_t bytes, int64_t spare_bytes) {
  if (bytes && bytes <= spare_bytes) {
    int64_t depth = space_take(&s->spare, bytes);
    if (depth + bytes <= spare_bytes) return -depth - bytes;
    space_give_back(&s->spare, depth, bytes);
  }
  return space_take(&s->frames, bytes);
}

static void give_back(spaces *s, int64_t offset, int64_t bytes) {
  space_give_back(offset < 0 ? &s->spare : &s->frames, offset < 0 ? -offset - bytes : offset, bytes);
}

/* Also sets the map's `live_bytes` to what the frames hold, which no division changes. */
static void place_copies(const placer *p, framing *f, const int64_t *spare_bytes) {
  int groups = p->kept->group_count;
  spaces s = {{.context = f->arena->context}, {.context = f->arena->context}};
  f->offsets =
      arena_alloc(f->arena, (size_t)f->frame_count * (size_t)p->map->micro_batches, sizeof *f->offsets);
  for (int i = 0; i < p->rank->jobs.count; i++) {
    for (int copy = p->starts.first[i]; copy >= 0; copy = p->starts.next[copy])
      for (int k = f->first_frames[copy % groups]; k < f->first_frames[copy % groups + 1]; k++)
        f->offsets[copy / groups * f->frame_count + k] =
            take(&s, f->bytes[k], spare_bytes ? spare_bytes[copy] : 0);
    p->map->live_bytes[i] = s.frames.live + s.spare.live;
    for (int copy = p->ends.first[i]; copy >= 0; copy = p->ends.next[copy])
      for (int k = f->first_frames[copy % groups]; k < f->first_frames[copy % groups + 1]; k++)
        give_back(&s, f->offsets[copy / groups * f->frame_count + k], f->bytes[k]);
  }
  f->peak = s.frames.peak;
}

/* For each copy, how much of the scratch no job touches while it lives. */
static int64_t *find_spare_bytes(arena *a, const placer *p) {
  size_t copies = (size_t)p->kept->group_count * (size_t)p->map->micro_batches;
  int64_t *spare_bytes = arena_alloc(a, copies, sizeof *spare_bytes);
  int *first_job = arena_ints(a, copies, 0);
  int *tallest = arena_ints(a, (size_t)p->rank->jobs.count, 0), count = 0; /* jobs taller than all since */
  for (int i = 0; i < p->rank->jobs.count; i++) {
    while (count && p->scratch_of_job[tallest[count - 1]] <= p->scratch_of_job[i]) count--;
    tallest[count++] = i;
    for (int copy = p->starts.first[i]; copy >= 0; copy = p->starts.next[copy]) first_job[copy] = i;
    for (int copy = p->ends.first[i]; copy >= 0; copy = p->ends.next[copy]) {
      int k = count - 1;
      while (k && tallest[k - 1] >= first_job[copy]) k--;
      spare_bytes[copy] = p->map->scratch_bytes - p->scratch_of_job[tallest[k]];
    }
  }
  return spare_bytes;
}

/* Whole groups above the scratch come first, and stay unless beaten: stored plans have that `peak_bytes`. */
static framing choose_framing(arena *scratch, const placer *p) {
  enum { FEWEST_PARTS = 128, MOST_PARTS = 4096 };
  const memory_map *map = p->map;
  framing best = divide(scratch, p->kept, INT64_MAX);
  place_copies(p, &best, NULL);
  int64_t needed = 0;
  for (int i = 0; i < p->rank->jobs.count; i++)
    if (map->live_bytes[i] + p->scratch_of_job[i] > needed)
      needed = map->live_bytes[i] + p->scratch_of_job[i];
  int64_t good_enough = needed + (map->persistent_bytes + needed) / 100 - map->scratch_bytes;
  const int64_t *spare_bytes = best.peak > good_enough ? find_spare_bytes(scratch, p) : NULL;
  for (int parts = FEWEST_PARTS, tried = 0; parts <= MOST_PARTS && best.peak > good_enough; parts *= 2) {
    framing f = divide(scratch, p->kept, needed / parts);
    if (f.frame_count == tried || (int64_t)f.frame_count * map->micro_batches > MOST_DIVIDED_COPIES) continue;
    tried = f.frame_count;
    place_copies(p, &f, spare_bytes);
    arena_free(f.peak < best.peak ? best.arena : f.arena);
    if (f.peak < best.peak) best = f;
  }
  return best;
}

void place_frames(arena *scratch, ps_plan *plan, const rank_plan *rank, memory_map *map, kept_groups *kept,
                  const int64_t *scratch_of_job) {
  placer p = {.rank = rank, .map = map, .kept = kept, .scratch_of_job = scratch_of_job};
  map->micro_batches = plan->layout.micro_batches;
  map->awaited_before = fix_waits(scratch, plan, rank);
  map->live_bytes = arena_alloc(plan->arena, (size_t)rank->jobs.count, sizeof *map->live_bytes);
  find_lifetimes(scratch, plan, &p);
  qsort(kept->values, (size_t)kept->value_count, sizeof *kept->values, by_group_then_size);
  framing f = choose_framing(scratch, &p);
  int64_t base = add_bytes(scratch->context, map->persistent_bytes, map->scratch_bytes);
  size_t copies = (size_t)f.frame_count * (size_t)map->micro_batches;
  map->peak_bytes = add_bytes(scratch->context, base, f.peak);
  map->frame_count = f.frame_count;
  map->frame_bytes = arena_alloc(plan->arena, (size_t)f.frame_count, sizeof *map->frame_bytes);
  map->frame_offsets = arena_alloc(plan->arena, copies, sizeof *map->frame_offsets);
  for (size_t copy = 0; copy < copies; copy++) map->frame_offsets[copy] = base + f.offsets[copy];
  for (int i = 0; i < kept->value_count; i++) {
    *kept->values[i].slot = (slot){f.frame_of[i], map->frame_bytes[f.frame_of[i]]};
    map->frame_bytes[f.frame_of[i]] += kept->values[i].bytes;
  }
}
