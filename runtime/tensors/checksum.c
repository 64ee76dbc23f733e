#include "runtime/tensors/checksum.h"

#include <string.h>

#include "pipesplit/run.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

struct checksum {
  XXH3_state_t state;
};

checksum *checksum_new(arena *a) {
  size_t alignment = _Alignof(checksum); /* more than an arena gives */
  char *room = arena_alloc(a, 1, sizeof(checksum) + alignment);
  checksum *sum = (checksum *)(room + (alignment - (uintptr_t)room % alignment));
  XXH3_64bits_reset(&sum->state);
  return sum;
}

void checksum_add(checksum *sum, const void *bytes, int64_t count) {
  XXH3_64bits_update(&sum->state, bytes, (size_t)count);
}

uint64_t checksum_value(const checksum *sum) { return XXH3_64bits_digest(&sum->state); }

uint64_t checksum_of_text(const char *text) { return XXH3_64bits(text, strlen(text)); }

uint64_t ps_checksum(const void *bytes, size_t count) { return XXH3_64bits(bytes, count); }
