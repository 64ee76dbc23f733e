#include "passes/memory/address_space.h"

#include <string.h>

#include "ir/base/limits.h"
#include "ir/base/memory_map.h"

int64_t aligned_bytes(int64_t bytes) {
  return (bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
}

int64_t add_bytes(ps_context *context, int64_t a, int64_t b) {
  if (a + b >= MAX_EXACT_INTEGER)
    fail(context, PS_ERROR_INPUT,
         "a rank's tensors are too large: together they are past the limit of 2^53 bytes");
  return a + b;
}

static void remove_hole(address_space *space, int i) {
  memmove(&space->holes[i], &space->holes[i + 1], (size_t)(--space->hole_count - i) * sizeof(hole));
}

/* A hole that is too small wraps round to a huge excess, so the loop needs no branch. */
static int smallest_hole(const address_space *space, int64_t least_bytes) {
  int best = -1;
  uint64_t least_excess = INT64_MAX;
  for (int i = 0; i < space->hole_count && least_excess; i++) {
    uint64_t excess = (uint64_t)(space->holes[i].bytes - least_bytes);
    best = excess < least_excess ? i : best;
    least_excess = excess < least_excess ? excess : least_excess;
  }
  return best;
}

int64_t space_take(address_space *space, int64_t bytes) {
  if (!bytes) return 0;
  space->live += bytes;
  if (space->live > space->most_live) space->most_live = space->live;
  int best = smallest_hole(space, bytes);
  if (best < 0) {
    space->top = add_bytes(space->context, space->top, bytes);
    if (space->top > space->peak) space->peak = space->top;
    return space->top - bytes;
  }
  hole found = space->holes[best];
  space->holes[best] = (hole){found.offset + bytes, found.bytes - bytes};
  if (found.bytes == bytes) remove_hole(space, best);
  return found.offset;
}

void space_give_back(address_space *space, int64_t offset, int64_t bytes) {
  if (!bytes) return;
  space->live -= bytes;
  hole *holes = space->holes;
  int i = 0;
  while (i < space->hole_count && holes[i].offset < offset) i++;
  if (i < space->hole_count && holes[i].offset == offset + bytes) {
    bytes += holes[i].bytes;
    remove_hole(space, i);
  }
  if (i > 0 && holes[i - 1].offset + holes[i - 1].bytes == offset) {
    offset = holes[--i].offset;
    bytes += holes[i].bytes;
    remove_hole(space, i);
  }
  if (offset + bytes == space->top) {
    space->top = offset;
    return;
  }
  memmove(&holes[i + 1], &holes[i], (size_t)(space->hole_count++ - i) * sizeof(hole));
  holes[i] = (hole){offset, bytes};
  if (space->hole_count > MOST_HOLES) remove_hole(space, smallest_hole(space, 0));
}
