/* Two buffers share bytes just when one covers the other's first byte. So it is enough to know, for each
 * offset at which some buffer starts, until when it is in use. */
#include "passes/verifier/overlap.h"

/* The buffers' indices in order of offset: a radix sort, to stay linear. */
static int *sort_by_offset(arena *a, const lifetime *buffers, int count) {
  enum { BITS = 8, DIGITS = 1 << BITS };
  int *order = arena_ints(a, (size_t)count, 0), *spare = arena_ints(a, (size_t)count, 0);
  uint64_t used_bits = 0;
  bool sorted = true;
  for (int i = 0; i < count; i++) {
    order[i] = i;
    used_bits |= (uint64_t)buffers[i].offset;
    sorted &= i == 0 || buffers[i - 1].offset <= buffers[i].offset;
  }
  for (int shift = sorted ? 64 : __builtin_ctzll(used_bits); shift < 64 && used_bits >> shift;
       shift += BITS) {
    int next[DIGITS + 1] = {0};
    for (int i = 0; i < count; i++) next[((buffers[i].offset >> shift) & (DIGITS - 1)) + 1]++;
    for (int digit = 0; digit < DIGITS; digit++) next[digit + 1] += next[digit];
    for (int i = 0; i < count; i++)
      spare[next[(buffers[order[i]].offset >> shift) & (DIGITS - 1)]++] = order[i];
    int *swapped = order;
    order = spare;
    spare = swapped;
  }
  return order;
}

int find_overlap(arena *parent, const lifetime *buffers, int count) {
  arena *a = arena_new(parent);
  const int *order = sort_by_offset(a, buffers, count);
  int64_t *starts = arena_alloc(a, (size_t)count, sizeof *starts);
  int *start_of = arena_ints(a, (size_t)count, 0), start_count = 0, found = -1;
  for (int i = 0; i < count; i++) {
    if (!start_count || starts[start_count - 1] != buffers[order[i]].offset)
      starts[start_count++] = buffers[order[i]].offset;
    start_of[order[i]] = start_count - 1;
  }
  int *busy_until = arena_ints(a, (size_t)start_count, -1);
  for (int i = 0; i < count && found < 0; i++) {
    for (int s = start_of[i]; s < start_count && starts[s] < buffers[i].offset + buffers[i].bytes; s++) {
      if (busy_until[s] >= buffers[i].first) found = i;
      busy_until[s] = buffers[i].last;
    }
  }
  arena_free(a);
  return found;
}
