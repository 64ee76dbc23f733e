/* Checks a memory map against lifetimes worked out afresh from the sub-programs and the job list. */
#include "ir/base/memory_map.h"
#include "ir/dialect.h"
#include "passes/verifier/overlap.h"
#include "passes/verifier/verify.h"

typedef struct frame_use {
  int frame;
  bool sends;
} frame_use;

typedef struct memory_check {
  arena *scratch;
  const ps_plan *plan;
  const rank_plan *rank;
  const memory_map *map;
  int64_t *frame_base; /* where each frame would lie if all were laid end to end after the arena */
  const shared_names *names;
  int *entry_of_name; /* into `lasting`; or -1 */
  lifetime *lasting;  /* the buffers outside scratch, each once */
  int lasting_count;
  frame_use **uses; /* for each sub-program */
  int *use_counts;
  int64_t *scratch_ends; /* for each sub-program; 0 where it uses none */
  int *use_of_frame;     /* into the present sub-program's uses */
} memory_check;

static bool in_scratch(const memory_check *c, slot s, int64_t bytes) {
  return s.frame == NO_FRAME && s.offset >= c->map->persistent_bytes && bytes > 0;
}

/* Checks the slot's bounds, and gives it an address that is the same for every micro-batch. */
static lifetime locate(const memory_check *c, const module *m, int v, slot s) {
  const memory_map *map = c->map;
  int64_t bytes = type_footprint(value_type(m, v));
  int64_t end = s.frame != NO_FRAME       ? map->frame_bytes[s.frame]
                : in_scratch(c, s, bytes) ? map->persistent_bytes + map->scratch_bytes
                                          : map->persistent_bytes;
  if (s.offset < 0 || s.offset % BUFFER_ALIGNMENT || s.offset + bytes > end)
    refute(c->scratch, c->rank, "%%%s lies outside its part of the arena", m->values[v].name);
  return (lifetime){s.offset + (s.frame == NO_FRAME ? 0 : c->frame_base[s.frame]), bytes, 0, 0};
}

static int add_lasting(memory_check *c, lifetime buffer) {
  c->lasting = arena_grow(c->scratch, c->lasting, (size_t)c->lasting_count, sizeof buffer);
  c->lasting[c->lasting_count] = buffer;
  return c->lasting_count++;
}

static void use_frame(memory_check *c, int p, int frame, bool sends) {
  int *at = &c->use_of_frame[frame];
  if (*at >= c->use_counts[p] || c->uses[p][*at].frame != frame) {
    c->uses[p] = arena_grow(c->scratch, c->uses[p], (size_t)c->use_counts[p], sizeof(frame_use));
    *at = c->use_counts[p]++;
    c->uses[p][*at] = (frame_use){frame, false};
  }
  c->uses[p][*at].sends |= sends;
}

/* Everything under one name must be in one place. `entry` is the value's index in `lasting`, or -1. */
static void check_name(memory_check *c, const module *m, const op *o, int name, lifetime buffer, int *entry) {
  if (c->entry_of_name[name] < 0) c->entry_of_name[name] = *entry < 0 ? add_lasting(c, buffer) : *entry;
  int named = c->entry_of_name[name];
  if (c->lasting[named].offset != buffer.offset || c->lasting[named].bytes != buffer.bytes)
    refute(c->scratch, c->rank, "%s is kept in one place, and taken from another",
           m->dialect->shared_name(m, o));
  *entry = named;
}

static void check_program(memory_check *c, int p) {
  const module *m = c->rank->programs[p].body;
  const slot *slots = c->map->slots[p];
  arena *a = arena_new(c->scratch);
  lifetime *buffers = arena_alloc(a, (size_t)m->value_count, sizeof *buffers);
  int *entries = arena_ints(a, (size_t)m->value_count, -1);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    for (int v = o->first_result; v < o->first_result + o->result_count; v++) {
      buffers[v] = locate(c, m, v, slots[v]);
      buffers[v].first = i;
      buffers[v].last = o->traits & TRAIT_RECEIVES ? m->op_count : i;
    }
    for (int k = 0; k < o->arg_count; k++)
      if (op_args(m, o)[k] != NO_VALUE && buffers[op_args(m, o)[k]].last < i)
        buffers[op_args(m, o)[k]].last = i;
    int shared = op_shared_value(m, o), sent = o->traits & TRAIT_SENDS ? op_args(m, o)[0] : NO_VALUE;
    int outliving = o->traits & (TRAIT_TAKES | TRAIT_PERSISTS) ? shared : sent;
    if (outliving != NO_VALUE && in_scratch(c, slots[outliving], buffers[outliving].bytes))
      refute(c->scratch, c->rank, "%%%s outlives its job, but is in scratch", m->values[outliving].name);
    if (sent != NO_VALUE && slots[sent].frame != NO_FRAME) use_frame(c, p, slots[sent].frame, true);
    if (shared != NO_VALUE && buffers[shared].bytes && !in_scratch(c, slots[shared], buffers[shared].bytes))
      check_name(c, m, o, c->names->of_op[p][i], locate(c, m, shared, slots[shared]), &entries[shared]);
  }
  for (int v = 0; v < m->value_count; v++) {
    if (in_scratch(c, slots[v], buffers[v].bytes)) {
      if (slots[v].offset + buffers[v].bytes > c->scratch_ends[p])
        c->scratch_ends[p] = slots[v].offset + buffers[v].bytes;
      continue;
    }
    if (slots[v].frame != NO_FRAME) use_frame(c, p, slots[v].frame, false);
    if (entries[v] < 0) add_lasting(c, locate(c, m, v, slots[v]));
    buffers[v].offset = buffers[v].bytes = 0;
  }
  int reused = find_overlap(a, buffers, m->value_count);
  if (reused >= 0)
    refute(c->scratch, c->rank, "%%%s is written over a value that is still needed", m->values[reused].name);
  arena_free(a);
}

static void check_frames(const memory_check *c) {
  const memory_map *map = c->map;
  size_t copies = (size_t)map->frame_count * (size_t)map->micro_batches;
  int *entry_of = arena_ints(c->scratch, copies, -1), count = 0;
  lifetime *live = arena_alloc(c->scratch, copies + (size_t)c->rank->jobs.count, sizeof *live);
  for (int i = 0; i < c->rank->jobs.count; i++) {
    job j = c->rank->jobs.items[i];
    int p = plan_program_index(c->plan, j);
    if (c->scratch_ends[p])
      live[count++] = (lifetime){map->persistent_bytes, c->scratch_ends[p] - map->persistent_bytes, i, i};
    for (int k = 0; k < c->use_counts[p]; k++) {
      frame_use use = c->uses[p][k];
      int *entry = &entry_of[j.micro_batch * map->frame_count + use.frame];
      if (*entry < 0) {
        int64_t offset = slot_offset(map, (slot){use.frame, 0}, j.micro_batch),
                bytes = map->frame_bytes[use.frame];
        if (offset < map->persistent_bytes || offset + bytes > map->peak_bytes)
          refute(c->scratch, c->rank, "a buffer of %s lies outside its part of the arena",
                 describe_job(c->scratch, j));
        live[ *entry = count++] = (lifetime){offset, bytes, i, i};
      }
      int until = use.sends && map->awaited_before[i] > i ? map->awaited_before[i] - 1 : i;
      if (until > live[*entry].last) live[*entry].last = until;
    }
  }
  int reused = find_overlap(c->scratch, live, count);
  if (reused >= 0)
    refute(c->scratch, c->rank, "%s reuses a buffer that is still needed, or still being sent",
           describe_job(c->scratch, c->rank->jobs.items[live[reused].first]));
}

void verify_memory(arena *scratch, const ps_plan *plan, const rank_plan *rank, const shared_names *names) {
  const memory_map *map = rank->memory;
  memory_check c = {.scratch = scratch, .plan = plan, .rank = rank, .map = map, .names = names};
  c.entry_of_name = arena_ints(scratch, (size_t)names->count, -1);
  c.lasting = arena_grow(scratch, NULL, 0, sizeof *c.lasting);
  c.uses = arena_alloc(scratch, (size_t)rank->program_count, sizeof *c.uses);
  c.use_counts = arena_ints(scratch, (size_t)rank->program_count, 0);
  c.scratch_ends = arena_alloc(scratch, (size_t)rank->program_count, sizeof *c.scratch_ends);
  c.use_of_frame = arena_ints(scratch, (size_t)map->frame_count, 0);
  c.frame_base = arena_alloc(scratch, (size_t)map->frame_count, sizeof *c.frame_base);
  for (int f = 0; f < map->frame_count; f++)
    c.frame_base[f] = f ? c.frame_base[f - 1] + map->frame_bytes[f - 1] : map->persistent_bytes;
  if (map->persistent_bytes + map->scratch_bytes > map->peak_bytes)
    refute(scratch, rank, "the arena is too small");
  for (int p = 0; p < rank->program_count; p++) check_program(&c, p);
  if (find_overlap(scratch, c.lasting, c.lasting_count) >= 0)
    refute(scratch, rank, "two kept values share their bytes");
  check_frames(&c);
}
