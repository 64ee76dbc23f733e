/* Where each of a rank's values lies in its arena.
 *
 *   | what persists | scratch, shared by all jobs | frames |
 *
 * A value that one job both makes and finishes with is in scratch. The others are grouped into frames by
 * which sub-programs touch them. A frame has one copy per micro-batch, live from the first job that touches
 * it to the last, or until its sends have been awaited. A copy may lie in the upper part of the scratch, if
 * no job reaches that high meanwhile.
 *
 * A take has the place of the value that was kept, so neither a take nor a keep copies anything. No op's
 * result overlaps its arguments. A received value in scratch stays live to the end of its job; one in a frame
 * must be awaited by the first job that takes it, or by its own job if it has no taker. */
#ifndef IR_BASE_MEMORY_MAP_H
#define IR_BASE_MEMORY_MAP_H

#include <stdint.h>

enum { NO_FRAME = -1, BUFFER_ALIGNMENT = 64 };

typedef struct slot {
  int frame;      /* or NO_FRAME */
  int64_t offset; /* in that frame; else in the arena */
} slot;

typedef struct memory_map {
  slot **slots; /* [sub-program][value] */
  int frame_count, micro_batches;
  int64_t *frame_bytes;
  int64_t *frame_offsets; /* [micro_batch * frame_count + frame] */
  int *awaited_before;    /* for each job, the job before which its sends are awaited; or the job count */
  int64_t *live_bytes;    /* for each job, the most that is in use while it runs, without holes */
  int64_t persistent_bytes, scratch_bytes, peak_bytes;
} memory_map;

static inline int64_t slot_offset(const memory_map *map, slot s, int micro_batch) {
  if (s.frame == NO_FRAME) return s.offset;
  return map->frame_offsets[(int64_t)micro_batch * map->frame_count + s.frame] + s.offset;
}

#endif
