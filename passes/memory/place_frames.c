/* Places one copy of each frame per micro-batch, over the job list. */
#include "passes/memory/address_space.h"
#include "passes/memory/place_memory.h"

enum { NO_JOB = -1, MOST_FRAME_COPIES = 1 << 26 };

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

/* For each job, a list of frame copies. */
typedef struct events {
  int *first, *next;
} events;

static events new_events(arena *a, int jobs, size_t copies) {
  return (events){arena_ints(a, (size_t)jobs, -1), arena_ints(a, copies, -1)};
}

static void add_event(events e, int job_index, int copy) {
  e.next[copy] = e.first[job_index];
  e.first[job_index] = copy;
}

void place_frames(arena *scratch, ps_plan *plan, const rank_plan *rank, memory_map *map,
                  const frame_user *users, const int *chains, int64_t base) {
  int jobs = rank->jobs.count, frames = map->frame_count;
  map->micro_batches = plan->layout.micro_batches;
  map->awaited_before = fix_waits(scratch, plan, rank);
  size_t copies = (size_t)frames * (size_t)map->micro_batches;
  if (copies > MOST_FRAME_COPIES)
    fail(scratch->context, PS_ERROR_INPUT,
         "rank %d has %zu buffers between jobs, past the limit of %d; use fewer micro-batches", rank->rank,
         copies, MOST_FRAME_COPIES);
  int *job_of = arena_ints(scratch, (size_t)rank->program_count * (size_t)map->micro_batches, NO_JOB);
  for (int i = 0; i < jobs; i++)
    job_of[rank->jobs.items[i].micro_batch * rank->program_count +
           plan_program_index(plan, rank->jobs.items[i])] = i;

  events starts = new_events(scratch, jobs, copies), ends = new_events(scratch, jobs, copies);
  for (int copy = 0; copy < (int)copies; copy++) {
    int first = jobs, last = NO_JOB;
    for (int link = chains[copy % frames]; link; link = users[link].earlier) {
      int i = job_of[copy / frames * rank->program_count + users[link].program];
      if (i == NO_JOB) continue;
      int until = users[link].sends ? map->awaited_before[i] - 1 : i;
      first = i < first ? i : first;
      last = until > last ? until : last;
    }
    if (last == NO_JOB) continue;
    add_event(starts, first, copy);
    add_event(ends, last, copy);
  }

  map->frame_offsets = arena_alloc(plan->arena, copies, sizeof *map->frame_offsets);
  map->live_bytes = arena_alloc(plan->arena, (size_t)jobs, sizeof *map->live_bytes);
  int64_t live = base;
  address_space space = {.context = scratch->context};
  for (int i = 0; i < jobs; i++) {
    for (int copy = starts.first[i]; copy >= 0; copy = starts.next[copy]) {
      map->frame_offsets[copy] = base + space_take(&space, map->frame_bytes[copy % frames]);
      live += map->frame_bytes[copy % frames];
    }
    map->live_bytes[i] = live;
    for (int copy = ends.first[i]; copy >= 0; copy = ends.next[copy]) {
      space_give_back(&space, map->frame_offsets[copy] - base, map->frame_bytes[copy % frames]);
      live -= map->frame_bytes[copy % frames];
    }
  }
  map->peak_bytes = add_bytes(scratch->context, base, space.peak);
}
