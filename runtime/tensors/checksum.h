/* The checksum of a shard: XXH3, 64 bits, seed 0, over its bytes. */
#ifndef RUNTIME_TENSORS_CHECKSUM_H
#define RUNTIME_TENSORS_CHECKSUM_H

#include "ir/base/arena.h"

typedef struct checksum checksum;

checksum *checksum_new(arena *a);
void checksum_add(checksum *sum, const void *bytes, int64_t count);
uint64_t checksum_value(const checksum *sum);
uint64_t checksum_of_text(const char *text);

#endif
